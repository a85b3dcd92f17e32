# Lets Helm 4 use the `sordino` on the PATH as a post-renderer. Helm 3 needs no plugin.
apiVersion: v1
type: postrenderer/v1
name: sordino
version: 0.3.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: ${HELM_PLUGIN_DIR}/post-render
