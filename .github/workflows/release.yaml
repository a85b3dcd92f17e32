# On a tag such as v0.3.0, publishes the image and the chart to the registry that the repository's
# settings name: the variables REGISTRY (HOST/PATH) and REGISTRY_USER, and the secret REGISTRY_TOKEN.
# The binaries, the chart and their checksums become the tag's GitHub release.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  # The build trains on the binary that it makes, which would take hours under emulation.
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - run: .ci/publish check "$GITHUB_REF_NAME"

      - name: Install buildah, and the Rust that Cargo.toml names
        run: |
          source tests/e2e/tools.sh
          need_packages buildah
          version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --component llvm-tools
          rustup override set "$version"

      - run: cargo test --locked
      - run: .ci/publish build
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
      - uses: azure/setup-helm@v5
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true

      - name: Log in
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: |
          source tests/e2e/tools.sh
          need_packages buildah
          buildah login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}" <<<"$REGISTRY_TOKEN"
          helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_TOKEN"

      - run: .ci/publish push

      - name: Publish the binaries
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes "CHANGELOG.md has the changes and the upgrade steps." dist/sordino-* dist/SHA256SUMS
