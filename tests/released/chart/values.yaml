replicaCount: 2
image: decision-service:0.1.0
# original, removed or trusting
guard: original

sordino:
  enabled: true
  ports:
    proxy: 8080                     # the port that the Service has always targeted
  config:
    upstream:
      url: http://127.0.0.1:8000    # where the app moves to
    decision:
      paths: [/v1/decide]
      actions: [no_ad, pod_1, pod_2, pod_3]
      prior: {alpha: 1, beta: 1}
      variants:
        fixed_*: {policy: fixed, treatment: fill}
        holdout: {policy: fixed, treatment: fill}
        thompson_*: {policy: learned, treatment: fill}
