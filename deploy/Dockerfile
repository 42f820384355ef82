# A server without an enclave. Build it from the repository's root, as docs/operating.md says.

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p sealstone --bin sealstone

FROM debian:bookworm-slim
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin sealstone \
    && install -d -o sealstone -g sealstone -m 0700 /var/lib/sealstone
COPY --from=build /src/target/release/sealstone /usr/local/bin/
# Kubernetes can tell only from a number that the user is not root.
USER 10001:10001
ENV SEALSTONE_DIR=/var/lib/sealstone/store SEALSTONE_KEY_FILE=/etc/sealstone/key
VOLUME /var/lib/sealstone
EXPOSE 7700 7701
ENTRYPOINT ["/usr/local/bin/sealstone"]
# There is no --create, since a new, empty store would hide a forgotten volume.
CMD ["serve", "--identity", "/etc/sealstone/identity", "--listen", "0.0.0.0:7700", "--metrics-listen", "0.0.0.0:7701"]
