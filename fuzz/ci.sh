#!/usr/bin/env bash
# Lints fuzz/, and gives each target a short run from a fixed seed and the committed inputs alone.
set -euo pipefail
cd "$(dirname "$0")/.."

# libFuzzer is C++.
if ! command -v c++ > /dev/null; then
  as_root=(env DEBIAN_FRONTEND=noninteractive)
  ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -qq --yes --no-install-recommends g++ > /dev/null
fi

cargo fmt --manifest-path fuzz/Cargo.toml --check
cargo clippy --manifest-path fuzz/Cargo.toml --target-dir "${CARGO_TARGET_DIR:-target}" -- -D warnings

CORPUS=$(mktemp -d)
export CORPUS
trap 'rm -rf "$CORPUS"' EXIT
fuzz/run.sh -seed=1 -max_total_time=4 -verbosity=0 -print_funcs=0
