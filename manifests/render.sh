#!/usr/bin/env bash
# Regenerates the CRDs from the Rust types, and from the chart both ready installs and the options of `stallgate install`.
# With --check it changes nothing, and fails if any is stale.
# Needs helm. STALLGATE names a built binary to use instead of `cargo run`.
set -euo pipefail
cd "$(dirname "$0")/.."

case "${1-}" in
  '' | --check) ;;
  *) echo "usage: manifests/render.sh [--check]" >&2; exit 2 ;;
esac
command -v helm > /dev/null || { echo "render.sh needs helm on PATH" >&2; exit 2; }

fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
mkdir -p "$fresh/manifests/options" "$fresh/certs"
cp -R manifests/chart "$fresh/manifests/"

if [[ -n "${STALLGATE-}" ]]; then
  "$STALLGATE" generate crds
else
  cargo run --quiet --bin stallgate -- generate crds
fi > "$fresh/manifests/chart/files/crds.yaml"

render() {
  echo "# Rendered from manifests/chart by manifests/render.sh. Do not edit."
  # Helm's versions differ in the blank lines that they leave between documents.
  helm template stallgate "$fresh/manifests/chart" --namespace stallgate-system --kube-version 1.34.0 \
    --no-hooks --set createNamespace=true "$@" | sed -e '/^# Source: /d' -e '/^$/d'
}
render > "$fresh/manifests/install.yaml"
render --set tls.mode=cert-manager > "$fresh/certs/install-cert-manager.yaml"
render --set kubelet.access=proxy --show-only templates/rbac-proxy.yaml > "$fresh/manifests/options/kubelet-proxy.yaml"
render --set outage=hold --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy \
  --show-only templates/policies/hold.yaml --show-only templates/webhooks.yaml > "$fresh/manifests/options/outage-hold.yaml"

status=0
for file in manifests/chart/files/crds.yaml manifests/install.yaml certs/install-cert-manager.yaml \
  manifests/options/{kubelet-proxy,outage-hold}.yaml; do
  if [[ "${1-}" != --check ]]; then
    cp "$fresh/$file" "$file"
  elif ! diff -u "$file" "$fresh/$file"; then
    echo "$file is stale: run manifests/render.sh" >&2
    status=1
  fi
done
exit "$status"
