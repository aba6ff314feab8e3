#!/usr/bin/env bash
# A RUSTC_WRAPPER that adds cargo-fuzz's coverage flags to stallgate and the targets only.
# RUSTFLAGS would reach every dependency, and so rebuild them all.
case ${CARGO_PKG_NAME:-} in
stallgate | stallgate-fuzz)
  exec "$@" -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares
  ;;
*) exec "$@" ;;
esac
