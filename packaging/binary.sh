#!/usr/bin/env bash
# Builds a statically linked stallgate for this machine's architecture, and prints its path. Needs Linux, Rust and a C compiler.
set -euo pipefail
cd "$(dirname "$0")/.."

# With a target named, the flag leaves build scripts and macros alone, which cannot be static.
target=$(rustc -vV | sed -n 's/^host: //p')
RUSTFLAGS="-C target-feature=+crt-static" cargo build --release --locked --bin stallgate --target "$target" >&2
realpath "${CARGO_TARGET_DIR:-target}/$target/release/stallgate"
