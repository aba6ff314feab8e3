# docker build -t localhost/stallgate:0.1.0 .
# packaging/image.sh gives the same image without Docker.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN install -m 755 "$(packaging/binary.sh)" /stallgate

FROM scratch
COPY --from=build /stallgate /usr/local/bin/stallgate
USER 65532:65532
EXPOSE 8080 8443
ENTRYPOINT ["/usr/local/bin/stallgate"]
CMD ["serve"]
