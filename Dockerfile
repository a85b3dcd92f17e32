FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN rustup component add llvm-tools \
    && benches/pgo \
    && mkdir /out \
    && cp target/pgo/sordino /etc/ssl/certs/ca-certificates.crt /out/

FROM scratch
COPY --from=build /out/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /out/sordino /sordino
LABEL org.opencontainers.image.title=sordino org.opencontainers.image.licenses=Apache-2.0
USER 65532:65532
EXPOSE 8080 9464
ENTRYPOINT ["/sordino"]
