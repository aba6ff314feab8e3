#!/usr/bin/env bash
# Copies the dashboard's libraries, at the versions in package-lock.json, to where the binary embeds them.
# With --check it only compares. Run `.ci/run tools` first.
set -euo pipefail
cd "$(dirname "$0")/../.."

action='cp'
[[ ${1:-} != --check ]] || action='cmp'
while read -r from to; do
  "$action" "target/ci-tools/web/node_modules/$from" "src/cli/dashboard/web/vendor/$to"
done << 'FILES'
preact/dist/preact.module.js preact.js
preact/LICENSE preact.LICENSE
uplot/dist/uPlot.iife.min.js uplot.js
uplot/dist/uPlot.min.css uplot.css
uplot/LICENSE uplot.LICENSE
FILES
