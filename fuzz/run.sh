#!/usr/bin/env bash
# Builds the targets and fuzzes those named, or all: fuzz/run.sh [TARGET...] [-LIBFUZZER_FLAG...]
# It builds beside the tests, so only stallgate and the crates that depend on `cc` are compiled again.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${CARGO_TARGET_DIR:-target}

targets=() flags=()
for word in "$@"; do
  if [[ $word == -* ]]; then flags+=("$word"); else targets+=("$word"); fi
done
((${#targets[@]})) || targets=(review extender summary quantity duration check ledger)

RUSTC_WRAPPER=$PWD/fuzz/instrument.sh cargo build --manifest-path fuzz/Cargo.toml --target-dir "$build" \
  --config "profile.dev.package.stallgate.opt-level=${OPT_LEVEL:-0}"

for target in "${targets[@]}"; do
  case $target in
    review) seeds=(tests/data/reviews-1.36/{mutate,validate}-*) longest=32768 ;;
    extender) seeds=(tests/data/reviews-1.36/extender-*) longest=16384 ;;
    summary) seeds=(tests/data/kubelet/*.json) longest=32768 ;;
    check) seeds=(fuzz/seeds/check/*) longest=4096 ;;
    quantity | duration | ledger) seeds=(fuzz/seeds/"$target"/*) longest=512 ;;
    *) echo "no target '$target': see fuzz/README.md" >&2 && exit 2 ;;
  esac
  corpus=${CORPUS:-fuzz/corpus}/$target
  mkdir -p "$corpus" "fuzz/artifacts/$target"
  cp "${seeds[@]}" "$corpus"
  echo "-- $target"
  "$build/debug/$target" "$corpus" -artifact_prefix="fuzz/artifacts/$target/" -max_len="$longest" -timeout=60 \
    -max_total_time=600 -print_final_stats=1 "${flags[@]}"
done
