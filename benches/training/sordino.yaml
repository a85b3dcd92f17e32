# For the training run of benches/pgo, which gives the upstream as a flag.
listen: 127.0.0.1:0
admin: {listen: "127.0.0.1:0"}
upstream: {url: "http://127.0.0.1:8000"}
decision:
  paths: [/breaks/choose]
  fields: {variant: experiment, posteriors: beliefs, segment: country, request_id: id}
  actions: [skip, short, medium, long, sponsor]
  prior: {wins: 1, losses: 1}
  variants:
    rule_*: {policy: fixed, treatment: fill}
    control: {policy: fixed, treatment: strip}
    bandit_*: {policy: learned, treatment: fill}
routes:
  batch:
    paths: ["/stations/{station}/choose-many"]
    each: choices
    entry: {wins: {above: 0}}
  offers:
    paths: [/breaks/rank]
    fields: {candidates: offers}
  rpc:
    protobuf: {file: breaks.proto, method: radio.Breaks/Choose}
    action_key: arm
    actions: [SKIP, SHORT, MEDIUM, LONG, SPONSOR]
