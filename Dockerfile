# One image for each binary: docker build --target nodekeep-inventory --tag nodekeep-inventory:0.1.0 .
# `cargo xtask image` makes the same kind of image with no container engine, and reproducibly.
ARG BUILDER=docker.io/library/rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /source
COPY . .
# With --target, the flag does not reach build scripts and macros, which cannot be static.
RUN target="$(uname -m)-unknown-linux-gnu" \
 && RUSTFLAGS=-Ctarget-feature=+crt-static cargo build --locked --profile dist --target "$target" \
      --package nodekeep-inventory --package nodekeep-disruption --package nodekeep-endpoints \
      --package nodekeep-simulator --package nodekeep-cli \
 && mv "target/$target/dist" /built
RUN mkdir -p /base/etc \
 && echo 'nonroot:x:65532:65532::/:/sbin/nologin' >/base/etc/passwd \
 && echo 'nonroot:x:65532:' >/base/etc/group \
 && echo 'hosts: files dns' >/base/etc/nsswitch.conf

FROM scratch AS base
COPY --from=build /base/ /
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/share/zoneinfo /usr/share/zoneinfo
COPY LICENSE /usr/share/licenses/nodekeep/
ENV PATH=/usr/bin
USER 65532:65532

FROM base AS nodekeep-inventory
COPY --from=build /built/nodekeep-inventory /usr/bin/
ENTRYPOINT ["/usr/bin/nodekeep-inventory"]

FROM base AS nodekeep-disruption
COPY --from=build /built/nodekeep-disruption /usr/bin/
ENTRYPOINT ["/usr/bin/nodekeep-disruption"]

FROM base AS nodekeep-endpoints
COPY --from=build /built/nodekeep-endpoints /usr/bin/
ENTRYPOINT ["/usr/bin/nodekeep-endpoints"]

FROM base AS nodekeep-simulator
COPY --from=build /built/nodekeep-simulator /usr/bin/
ENTRYPOINT ["/usr/bin/nodekeep-simulator"]

FROM base AS kubectl-nodekeep
COPY --from=build /built/kubectl-nodekeep /usr/bin/
ENTRYPOINT ["/usr/bin/kubectl-nodekeep"]
