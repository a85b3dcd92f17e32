FROM rust:1.95-bookworm AS build
# Releases are built with a profile (PGO), which compiles sordino twice. `--build-arg PGO=false` is
# several times quicker, and gives a binary that takes more CPU.
ARG PGO=true
WORKDIR /src
COPY . .
RUN set -e; \
    mkdir /out; \
    cp /etc/ssl/certs/ca-certificates.crt /out/; \
    if [ "$PGO" = false ]; then \
        RUSTFLAGS='-C target-feature=+crt-static' \
            cargo build --profile quick --locked --target host-tuple --bin sordino; \
        cp target/*/quick/sordino /out/; \
    else \
        rustup component add llvm-tools; \
        benches/pgo; \
        cp target/pgo/sordino /out/; \
    fi

FROM scratch
COPY --from=build /out/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /out/sordino /sordino
LABEL org.opencontainers.image.title=sordino org.opencontainers.image.licenses=Apache-2.0
USER 65532:65532
EXPOSE 8080 9464
ENTRYPOINT ["/sordino"]
