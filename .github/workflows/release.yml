# Pushing the tag vVERSION publishes the image and the chart to the repository's registry, and the binaries and the krew manifest
# as a release.
name: release

on:
  push:
    tags: ['v*']

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
        - {runner: ubuntu-24.04, os: linux, arch: amd64}
        - {runner: ubuntu-24.04-arm, os: linux, arch: arm64}
        - {runner: macos-15, os: darwin, arch: arm64}
        - {runner: macos-15-intel, os: darwin, arch: amd64}
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.os }}-${{ matrix.arch }}
    steps:
    - uses: actions/checkout@v4
    - name: The tag is the version of the crate and of the chart
      run: |
        grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
        grep -qxF "appVersion: \"${GITHUB_REF_NAME#v}\"" manifests/chart/Chart.yaml
    - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
    - name: Build the static binary and the image
      if: matrix.os == 'linux'
      run: |
        cp "$(packaging/binary.sh)" stallgate
        packaging/image.sh --binary stallgate --output "dist/image-$PLATFORM.tar"
    - name: Build the command line
      if: matrix.os == 'darwin'
      run: cargo build --release --locked --bin stallgate && cp target/release/stallgate .
    - name: Pack the binary
      run: |
        ./stallgate --version
        mkdir -p dist
        tar -czf "dist/stallgate-$PLATFORM.tar.gz" stallgate LICENSE
    - uses: actions/upload-artifact@v4
      with:
        name: ${{ env.PLATFORM }}
        path: dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      REGISTRY: ghcr.io
    steps:
    - uses: actions/checkout@v4
    - uses: actions/download-artifact@v4
      with:
        path: dist
        merge-multiple: true
    - name: Log in
      run: |
        echo "$GH_TOKEN" | podman login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin
        echo "$GH_TOKEN" | helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin
        echo "IMAGE=$REGISTRY/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"
    - name: Publish the image
      run: |
        podman manifest create release
        for archive in dist/image-*.tar; do podman manifest add release "oci-archive:$archive"; done
        podman manifest push --all release "docker://$IMAGE:${GITHUB_REF_NAME#v}"
    - name: Publish the chart
      run: |
        sed -i "s|repository: localhost/stallgate|repository: $IMAGE|" manifests/chart/values.yaml
        helm package manifests/chart --version "${GITHUB_REF_NAME#v}" --destination chart
        helm push chart/*.tgz "oci://$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts"
    - name: Publish the binaries, the manifests and the krew manifest
      run: |
        sed "s|localhost/stallgate:|$IMAGE:|" manifests/install.yaml > dist/install.yaml
        packaging/krew.sh "$GITHUB_REF_NAME" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" dist/stallgate-*.tar.gz > dist/stallgate.yaml
        (cd dist && sha256sum -- * > ../SHA256SUMS)
        gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* chart/*.tgz SHA256SUMS
