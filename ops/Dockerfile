# The one binary, built from source: docker build --file ops/Dockerfile .
# It uses nothing that needs BuildKit, so that old engines build it too.

# The runtime's C library must be no older than the builder's.
ARG RUST_IMAGE=rust:1.95.0-slim-bookworm
ARG RUNTIME_IMAGE=debian:12.12-slim

FROM ${RUST_IMAGE} AS build
ARG CARGO_PROFILE=release
WORKDIR /src
COPY . .
RUN cargo install --locked --path services/cli --profile "${CARGO_PROFILE}" --root /out && rm -rf target

FROM ${RUNTIME_IMAGE}
# A new volume takes its owner from this folder.
RUN install -d -o 4646 -g 4646 -m 700 /var/lib/drayman
COPY --from=build /out/bin/drayman /usr/local/bin/drayman
USER 4646:4646
ENTRYPOINT ["drayman"]
CMD ["help"]
