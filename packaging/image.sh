#!/usr/bin/env bash
# Builds the container image as an OCI archive, with no container daemon, and prints its path. The Dockerfile gives the same image.
#
#   packaging/image.sh [--binary FILE] [--tag REF] [--output FILE]
#
# --binary packs a static binary that is built already. Besides what binary.sh needs, it takes GNU tar, gzip and readelf.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")

fail() {
  echo "image.sh: $1" >&2
  exit 2
}

version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$root/Cargo.toml")
binary='' tag=localhost/stallgate:$version output=${CARGO_TARGET_DIR:-$root/target}/stallgate-image.tar
while (($#)); do
  case $1 in
    --binary) binary=${2:?--binary needs a file} ;;
    --tag) tag=${2:?--tag needs a reference} ;;
    --output) output=${2:?--output needs a file} ;;
    *) fail "unknown argument $1; there are --binary FILE, --tag REF and --output FILE" ;;
  esac
  shift 2
done
[[ $tag =~ ^[a-z0-9][a-z0-9._:/-]*:[A-Za-z0-9_][A-Za-z0-9._-]*$ ]] || fail "write --tag as REGISTRY/NAME:TAG, not $tag"

[[ -n $binary ]] || binary=$("$root/packaging/binary.sh")
headers=$(LC_ALL=C readelf --file-header --program-headers "$binary") || fail "$binary is not a Linux program"
[[ $headers != *INTERP* ]] || fail "$binary needs shared libraries, and the image has none; build it with packaging/binary.sh"
case $headers in
  *X86-64*) architecture=amd64 ;;
  *AArch64*) architecture=arm64 ;;
  *) fail "$binary is for neither amd64 nor arm64" ;;
esac

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
blobs=$work/layout/blobs/sha256
mkdir -p "$blobs"

# Names, owners, modes and times are fixed, so the same binary gives the same digest.
pack() {
  tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX --directory "$@"
}

digest() {
  sha256sum | cut -d ' ' -f 1
}

# Stores standard input as a blob of that media type, and prints the fields of its descriptor.
store() {
  local sum
  sum=$(tee "$work/blob" | digest)
  printf '"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%s' "$1" "$sum" "$(wc -c < "$work/blob")"
  mv "$work/blob" "$blobs/$sum"
}

install -D -m 755 "$binary" "$work/files/usr/local/bin/stallgate"
pack "$work/files" usr > "$work/layer.tar"
layer=$(gzip --no-name < "$work/layer.tar" | store layer.v1.tar+gzip)
config=$(store config.v1+json << JSON
{
  "architecture": "$architecture",
  "os": "linux",
  "config": {
    "User": "65532:65532",
    "ExposedPorts": {"8080/tcp": {}, "8443/tcp": {}},
    "Entrypoint": ["/usr/local/bin/stallgate"],
    "Cmd": ["serve"]
  },
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$(digest < "$work/layer.tar")"]}
}
JSON
)
manifest=$(store manifest.v1+json << JSON
{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "config": {$config}, "layers": [{$layer}]}
JSON
)
names="\"io.containerd.image.name\": \"$tag\", \"org.opencontainers.image.ref.name\": \"$tag\""
echo "{\"schemaVersion\": 2, \"manifests\": [{$manifest, \"annotations\": {$names}}]}" > "$work/layout/index.json"
echo '{"imageLayoutVersion": "1.0.0"}' > "$work/layout/oci-layout"

mkdir -p "$(dirname "$output")"
pack "$work/layout" blobs index.json oci-layout > "$output"
realpath "$output"
