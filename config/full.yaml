# yaml-language-server: $schema=./schema.json
# Every key. Outside `decision` and `upstream.url`, the values are the defaults.
listen: 127.0.0.1:8080              # or :8080 for every address
mode: enforce                       # `observe` changes no request; `verify` checks each edit first
enforce_share: 1                    # the share of pods that enforces; the rest observe
workers: 1

admin:
  listen: 127.0.0.1:9464
  stall_timeout: 5s                 # a worker that is silent this long fails the health checks
  status_from: []                   # networks that may read the status page, beside localhost

upstream:
  url: http://127.0.0.1:8000        # or unix:/path/to/socket
  protocol: auto                    # HTTP/2 if caller and service speak it; or http1, or http2
  connect_timeout: 5s
  # timeout: 1h                     # until the response's head; the default is limits.stream_timeout
  idle_timeout: auto                # learned from the service; a time must be below its keep-alive
  source: auto                      # the address that dials a service on loopback
  share_connections: false          # true suits callers that connect for each request

decision:
  paths: [/v1/decide]               # or templates, such as "/v1/models/{model}:predict"
  # each: instances                 # the array whose items are decision requests
  # protobuf:                       # makes `paths` optional
  #   method: ads.v1.AdLoad/Decide
  #   file: adload.proto            # or a descriptor set; or `source:` with the text itself
  methods: [POST]
  fields:                           # a dotted path, header:NAME, path:NAME, query:NAME, or a list
    variant: policy_variant
    posteriors: posteriors
    segment: segment_id
    request_id: request_id
    caller: header:user-agent
    # candidates: candidates        # the array that names this request's actions
    # decision: result.action       # where the service's answer has its decision
  actions: [no_ad, pod_1, pod_2, pod_3]
  optional_actions: [pod_4]         # recognised, but never required or filled
  shape: map                        # or list, inline, columns, tensors
  action_key: action                # names the action of an item
  # columns: {alpha: alphas, beta: betas}     # where each key of the prior has its array or tensor
  # tensor: {datatype: FP32, shape: [1, -1]}  # how a filled tensor is declared
  # defaults: {context.device: unknown}       # other fields to set where they are absent or null
  # drop: [legacy_id, "header:x-debug"]       # fields to remove; `*` is each item of an array
  # required: [context.device]                # fields whose absence is an anomaly
  overwrite_zeros: false            # true lets an edit replace proto3's zeros
  # default_variant: fixed_v1       # names an absent or null variant
  # default_action: no_ad           # names a list entry that gives no action
  prior: {alpha: 1, beta: 1}
  priors:
    pod_3: {alpha: 1, beta: 4}      # in place of `prior`, for this action
  entry:                            # what each given entry must hold
    alpha: {above: 0}
    beta: {above: 0}
    # mean: {min: 0, max: 1}
    # variance: {below: 100}
    # updated_at: {max_age: 6h}
  signature_headers: [x-signature]  # a body sent with one is never edited
  variants:                         # an exact name first, then the longest prefix
    fixed_*: {policy: fixed, treatment: fill}
    holdout: {policy: fixed, treatment: strip, ignore: [unexpected_posteriors]}
    thompson_v2: {policy: learned, treatment: reject}
    thompson_short: {policy: learned, actions: [no_ad, pod_1]}
    thompson_*: {policy: learned, detect_reset: true}
    new_*: {policy: fixed, treatment: fill, mode: observe}
  unknown_variant: {treatment: annotate, ignore: []}

routes: {}                          # more routes by name, with the keys of `decision`: see routes.yaml

safeguard:
  resend: auto                      # send the original if a refusal names the edit; or true, false
  suspend: true                     # stop editing a variant whose edits the service does not accept
  sample: 400                       # the requests of each variant that `mode: verify` compares

outsiders: refuse                   # `serve` lets callers from public addresses appear to be inside
forwarded: {}                       # `trusted: [10.42.0.0/16]` lets only those peers' X-Forwarded-* pass

limits:
  max_body_bytes: 1MiB              # a larger body is forwarded uninspected
  max_buffered_bytes: 32MiB         # past this total, so is every body over 16KiB
  max_batch_items: 1000
  max_connections: 4096             # a further one replaces the one that has been idle longest
  # max_requests: 8192              # these two defaults grow with the two limits above
  # max_memory_bytes: 192MiB
  max_streams: 2048                 # on one HTTP/2 connection
  max_header_bytes: 128KiB
  max_headers: 1000
  idle_timeout: 1h                  # longer than a load balancer's
  caller_timeout: 60s
  stream_timeout: 1h

shutdown:
  delay: 0s                         # how long new connections are accepted after SIGTERM
  timeout: 20s                      # how long requests in flight then have

log:
  level: info                       # debug adds sordino's own workings
  format: auto                      # text on a terminal, else json
  burst: 3                          # lines for each anomaly kind and variant,
  interval: 10s                     # and then one in this time
  summary_interval: 10s

metrics:
  max_variants: 32                  # for each prefix rule, and for unknown variants
  max_segments: 256
  max_series: 10000

tracing:                            # off until an endpoint is set
  # endpoint: http://collector:4318
  exact_endpoint: false             # true adds no /v1/traces
  protocol: http/protobuf           # or grpc
  compression: none                 # or gzip
  propagators: [tracecontext]       # also b3 and b3multi
  headers: {}                       # put secrets in OTEL_EXPORTER_OTLP_HEADERS instead
  sample_ratio: 0.01
  parent_based: true
  service_name: sordino
  resource_attributes: {}
  timeout: 10s                      # for one export, with its retries
  # ca_file: /etc/sordino/ca.pem
  # client_cert_file: /etc/sordino/client.pem
  # client_key_file: /etc/sordino/client.key
  # trace_url: https://jaeger.example/trace/{trace_id}
