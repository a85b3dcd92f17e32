# yaml-language-server: $schema=./schema.json
# Several routes. Each inherits what it omits from `decision`, except `paths`, `each` and `protobuf`.
upstream:
  url: http://127.0.0.1:8000
decision:
  paths: [/v1/decide]
  actions: [no_ad, pod_1, pod_2, pod_3]
  prior: {alpha: 1, beta: 1}
  variants:
    fixed_*: {policy: fixed, treatment: fill}
    thompson_*: {policy: learned}
    thompson_short: {policy: learned, actions: [no_ad, pod_1]}   # replaces the route's list
routes:
  v2:
    paths: [/v2/decide]
    actions: [no_ad, pod_1, pod_2, pod_3, pod_4]
  batch:
    paths: ["/v1/models/{model}:predict"]
    each: instances
    fields: {variant: "path:model", segment: $.parameters.segment}
  rpc:
    protobuf:
      method: ads.v1.AdLoad/Decide
      source: |
        syntax = "proto3";
        package ads.v1;
        service AdLoad { rpc Decide(Request) returns (Request); }
        message Request { string policy_variant = 3; map<string, Posterior> posteriors = 4; }
        message Posterior { double alpha = 1; double beta = 2; }
