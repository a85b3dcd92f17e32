# yaml-language-server: $schema=./schema.json
# One array for each key of the prior, in the order of the actions.
upstream:
  url: http://127.0.0.1:8000
decision:
  paths: [/arrays]
  shape: columns
  actions: [no_ad, pod_1]
  columns: {alpha: alphas, beta: state.betas}
  prior: {alpha: 1, beta: 1}
  variants:
    fixed_*: {policy: fixed, treatment: fill}
    thompson_*: {policy: learned}
