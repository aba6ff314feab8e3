# docker build -t localhost/stallgate:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin stallgate

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/stallgate /usr/local/bin/stallgate
USER 65532:65532
EXPOSE 8443 8080
ENTRYPOINT ["/usr/local/bin/stallgate"]
CMD ["serve"]
