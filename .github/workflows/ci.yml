name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # The runner has Docker, so the cluster tests run on kind, with KEDA from its Helm chart.
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - uses: helm/kind-action@v1
        with:
          install_only: true
      - uses: google-github-actions/setup-gcloud@v2
        with:
          install_components: pubsub-emulator
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            ~/.cache/procx/target
          key: ci-${{ hashFiles('Cargo.lock') }}
          restore-keys: ci-
      - run: .ci/run

  images:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: make images TAG=ci
      - name: Run a job as an arbitrary user
        run: docker run --rm --user 12345 --read-only --env PROCX_PAYLOAD localhost/procx:ci -driver local /procx -help
        env:
          PROCX_PAYLOAD: hello
      - run: docker run --rm localhost/procx-operator:ci crds
