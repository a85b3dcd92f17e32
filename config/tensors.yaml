# yaml-language-server: $schema=./schema.json
# Named tensors, as KServe, Triton and MLServer take them.
upstream:
  url: http://127.0.0.1:8000
decision:
  paths: ["/v2/models/{model}/infer", "/v2/models/{model}/versions/{version}/infer"]
  shape: tensors
  actions: [no_ad, pod_1]
  columns: {alpha: alpha, beta: beta}
  tensor: {datatype: FP32, shape: [1, -1]}
  fields: {variant: "tensor:policy_variant"}
  prior: {alpha: 1, beta: 1}
  variants:
    fixed_*: {policy: fixed, treatment: fill}
    thompson_*: {policy: learned}
