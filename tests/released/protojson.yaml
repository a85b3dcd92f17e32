# yaml-language-server: $schema=./schema.json
# For callers that send ProtoJSON, with enums as integers and default values left out:
#   {"context": {"policyVariant": 2}, "state": {"posteriors": [{"alpha": 3}, {"action": 1, ...}]}}
upstream:
  url: unix:/run/decision/service.sock          # uvicorn --uds
decision:
  paths: [/v1/decide]
  fields:
    variant: [context.policyVariant, context.policy_variant]   # the first that is present wins
    posteriors: state.posteriors                # `fill` creates `state` if it has to
    segment: context.segmentId
    request_id: header:x-request-id
  shape: list
  action_key: action
  actions: [0, 1, 2, 3]
  default_variant: 0                            # ProtoJSON omits a field that is 0
  default_action: 0
  prior: {alpha: 1, beta: 1}
  variants:
    "0": {policy: fixed, treatment: fill}
    "1": {policy: fixed, treatment: fill}
    "2": {policy: learned}
