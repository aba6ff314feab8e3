#!/usr/bin/env bash
# Prints the krew manifest of a release.
#
#   packaging/krew.sh TAG HOMEPAGE ARCHIVE...
#
# Each archive is named stallgate-OS-ARCH.tar.gz, and is to be found under HOMEPAGE/releases/download/TAG.
set -euo pipefail
(($# >= 3)) || { echo "usage: packaging/krew.sh TAG HOMEPAGE ARCHIVE..." >&2; exit 2; }
tag=$1 homepage=$2
shift 2

cat << YAML
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: stallgate
spec:
  version: $tag
  homepage: $homepage
  shortDescription: Install stallgate, and ask why work waits
  description: |
    stallgate gives namespaces quotas that queue, and keeps pods off stalling
    nodes. This plugin installs it, shows queues and nodes, and says why a pod
    has not started and when it will.
  platforms:
YAML
for archive in "$@"; do
  name=$(basename "$archive")
  [[ $name =~ ^stallgate-([a-z]+)-([a-z0-9]+)\.tar\.gz$ ]] || { echo "$name is not stallgate-OS-ARCH.tar.gz" >&2; exit 2; }
  sum=$(sha256sum < "$archive")
  cat << YAML
  - selector:
      matchLabels: {os: ${BASH_REMATCH[1]}, arch: ${BASH_REMATCH[2]}}
    uri: $homepage/releases/download/$tag/$name
    sha256: "${sum%% *}"
    bin: stallgate
YAML
done
