# On a tag such as v0.1.0, publishes the image and the chart to the registry that the repository's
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
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3

      - name: Check the settings and the versions, and test
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          version=${GITHUB_REF_NAME#v}
          grep -x "version = \"$version\"" Cargo.toml
          grep -x "version: $version" charts/sordino/Chart.yaml
          grep -x "appVersion: $version" charts/sordino/Chart.yaml
          echo "VERSION=$version" >>"$GITHUB_ENV"
          cargo test --locked

      - name: Log in
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_TOKEN"
          helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_TOKEN"

      - name: Publish the image
        run: docker buildx build --platform linux/amd64,linux/arm64 --tag "$REGISTRY/sordino:$VERSION" --push .

      - name: Publish the chart, pointing at that image
        run: |
          sed -i "s|^  repository: sordino$|  repository: $REGISTRY/sordino|" charts/sordino/values.yaml
          helm package charts/sordino
          helm push "sordino-$VERSION.tgz" "oci://$REGISTRY/charts"
