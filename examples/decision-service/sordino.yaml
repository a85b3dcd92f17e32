# yaml-language-server: $schema=../../config/schema.json
# Keeps the original guard quiet: every rule fills, and the prior is the service's own FALLBACK.
upstream:
  url: http://127.0.0.1:8000
decision:
  paths: [/v1/decide]
  fields: {decision: action}
  actions: [no_ad, pod_1, pod_2, pod_3]
  prior: {alpha: 1, beta: 1}
  variants:
    fixed_*: {policy: fixed, treatment: fill}
    holdout: {policy: fixed, treatment: fill}
    thompson_*: {policy: learned, treatment: fill}
