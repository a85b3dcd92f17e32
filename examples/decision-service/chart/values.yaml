replicaCount: 2
image: decision-service:0.1.0
# original, removed or trusting
guard: original
# The Service's. sordino's changelog has the one case in which it is a number for a while.
targetPort: http

# A caller that sends five requests a second.
traffic:
  enabled: false
  # Its requests for the learned variant then have no posteriors, as in an outage.
  losePosteriors: false

# It takes OTLP at http://RELEASE-jaeger:4318, and has its pages on port 16686.
jaeger:
  enabled: false
  image: jaegertracing/jaeger:2.12.0

sordino:
  enabled: true
  ports:
    proxy: 8080
    proxyName: ""                   # the app's container declares it, as `http`
  config:
    upstream:
      url: http://127.0.0.1:8000    # the app keeps its port
    decision:
      paths: [/v1/decide]
      actions: [no_ad, pod_1, pod_2, pod_3]
      prior: {alpha: 1, beta: 1}
      variants:
        fixed_*: {policy: fixed, treatment: fill}
        holdout: {policy: fixed, treatment: fill}
        thompson_*: {policy: learned, treatment: fill}
