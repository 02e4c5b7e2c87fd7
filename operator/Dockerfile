# Build from the repository's root: docker build --file operator/Dockerfile .
# With `--build-context build=dist`, a binary that is already built takes the first stage's place.
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --locked --release --package procx-operator && cp target/*/release/procx-operator /procx-operator

FROM scratch
COPY --from=build --chmod=755 /procx-operator /procx-operator
USER 65532:65532
ENTRYPOINT ["/procx-operator"]
