# yaml-language-server: $schema=../../config/schema.json
# Keeps the original guard quiet on every endpoint of rpc.py. For gRPC, point `upstream.url` at
# the service's GRPC_ADDRESS.
upstream:
  url: http://127.0.0.1:8000
decision:
  paths: [/v1/decide]
  actions: [no_ad, pod_1, pod_2, pod_3]
  prior: {alpha: 1, beta: 1}
  variants:
    fixed_*: {policy: fixed, treatment: fill}
    holdout: {policy: fixed, treatment: fill}
    thompson_*: {policy: learned, treatment: fill}
routes:
  batch:
    paths: [/v1/decide-batch]
    each: requests
  rpc:
    protobuf: {file: adload.proto, method: ads.v1.AdLoad/Decide}
    actions: [NO_AD, POD_1, POD_2, POD_3]
  rpc_batch:
    protobuf: {file: adload.proto, method: ads.v1.AdLoad/DecideBatch}
    each: requests
    actions: [NO_AD, POD_1, POD_2, POD_3]
