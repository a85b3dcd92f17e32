# yaml-language-server: $schema=./schema.json
# A first config. It listens on 127.0.0.1:8080, and has its admin port on 9464.
mode: observe                                   # reports, and changes no request; then `enforce`
upstream:
  url: http://127.0.0.1:8000
decision:
  paths: [/v1/decide]
  actions: [no_ad, pod_1, pod_2, pod_3]
  prior: {alpha: 1, beta: 1}                    # what `fill` writes for a missing action
  variants:
    fixed_*: {policy: fixed, treatment: fill}   # sends no posteriors; filling stops the warning
    thompson_*: {policy: learned}               # must send them all; anything less is an anomaly
