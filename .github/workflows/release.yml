name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, os: linux, arch: amd64, programs: procx procx-operator }
          - { runner: ubuntu-24.04-arm, os: linux, arch: arm64, programs: procx procx-operator }
          - { runner: macos-15-intel, os: darwin, arch: amd64, programs: procx }
          - { runner: macos-15, os: darwin, arch: arm64, programs: procx }
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
      OS: ${{ matrix.os }}
      PROGRAMS: ${{ matrix.programs }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag names this version
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Build and pack
        run: |
          mkdir dist
          for program in $PROGRAMS; do
            cargo build --locked --release --package "$program"
            cp target/*/release/"$program" dist/
            packaging/archive.sh "dist/$program" "$OS" "$ARCH" release
          done
      - name: Push this architecture's images
        if: matrix.os == 'linux'
        env:
          TOKEN: ${{ github.token }}
        run: |
          echo "$TOKEN" | docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          make push-images REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" TAG="${GITHUB_REF_NAME#v}-$ARCH" PREBUILT=dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}-${{ matrix.arch }}
          path: release

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: release
          merge-multiple: true
      - name: Publish the images, the chart and the files
        run: |
          registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          version=${GITHUB_REF_NAME#v}
          echo "$GH_TOKEN" | docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          for image in "$registry/procx:$version" "$registry/procx-operator:$version"; do
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done
          packaging/assemble.sh release "$registry" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
          helm push "release/procx-$version.tgz" "oci://$registry/charts"
          gh release create "$GITHUB_REF_NAME" --generate-notes release/*
