# Build from the repository's root: docker build --file worker/Dockerfile .
# With `--build-context build=dist`, a binary that is already built takes the first stage's place.
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --locked --release --package procx && cp target/*/release/procx /procx

FROM scratch
COPY --from=build --chmod=755 /procx /procx
USER 65532:65532
ENTRYPOINT ["/procx"]
