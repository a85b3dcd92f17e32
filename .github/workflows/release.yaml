# On a tag such as v0.2.0, publishes the image and the chart to the registry that the repository's
# settings name: the variables REGISTRY (HOST/PATH) and REGISTRY_USER, and the secret REGISTRY_TOKEN.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  publish:
    runs-on: ubuntu-latest
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v7
      - uses: azure/setup-helm@v5
      - uses: docker/setup-qemu-action@v4
      - uses: docker/setup-buildx-action@v4

      - name: Check the settings and the versions, and test
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          version=${GITHUB_REF_NAME#v}
          grep -x "version = \"$version\"" Cargo.toml
          grep -x "version: $version" charts/sordino/Chart.yaml
          grep -x "appVersion: $version" charts/sordino/Chart.yaml
          grep -x "version: $version" helm-plugin/plugin.yaml
          echo "VERSION=$version" >>"$GITHUB_ENV"
          cargo test --locked

      - name: Log in
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_TOKEN"
          helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_TOKEN"

      # The binary has the chart's defaults too, for `sordino inject`.
      - name: Point the chart at the image
        run: |
          sed -i "s|^  registry: \"\"$|  registry: $REGISTRY|" charts/sordino/values.yaml
          grep -x "  registry: $REGISTRY" charts/sordino/values.yaml

      - name: Publish the image
        run: docker buildx build --platform linux/amd64,linux/arm64 --tag "$REGISTRY/sordino:$VERSION" --push .

      - name: Publish the chart
        run: |
          helm package charts/sordino
          helm push "sordino-$VERSION.tgz" "oci://$REGISTRY/charts"
