# Every value of the released chart, with a config.
sordino:
  enabled: true
  config:
    upstream: {url: 'http://127.0.0.1:8000'}
    decision:
      paths: [/v1/decide]
      actions: [no_ad, pod_1, pod_2, pod_3]
      prior: {alpha: 1, beta: 1}
      variants:
        fixed_*: {policy: fixed, treatment: fill}
        holdout: {policy: fixed, treatment: fill}
        thompson_*: {policy: learned, treatment: fill}
    mode: observe
    forwarded:
      trusted: [10.42.0.0/16]
  liveReload: false
  nativeSidecar: true
  drainSeconds: 10
  image: {registry: '', repository: sordino, tag: '', digest: '', pullPolicy: IfNotPresent}
  ports: {proxy: 8080, proxyName: sordino, admin: 9464}
  resources:
    requests: {cpu: 100m, memory: 32Mi}
    limits: {memory: 256Mi}
  securityContext:
    runAsNonRoot: true
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities:
      drop: [ALL]
    seccompProfile: {type: RuntimeDefault}
  startupProbe: {periodSeconds: 1, failureThreshold: 30}
  livenessProbe: {periodSeconds: 3, timeoutSeconds: 3, failureThreshold: 3, terminationGracePeriodSeconds: 2}
  readinessProbe: {periodSeconds: 3, timeoutSeconds: 3, failureThreshold: 2}
  extraEnv: []
  extraVolumeMounts: []
  otlp:
    endpoint: ''
    protocol: ''
    headersSecret: {name: '', key: headers}
  podMonitor:
    enabled: true
    labels: {}
    selector: {}
    interval: 30s
  prometheusRule:
    enabled: true
    labels: {}
    selector: ''
    guardMetric: ''
  dashboard:
    enabled: true
    labels: {grafana_dashboard: '1'}
    uid: ''
  fullnameOverride: ''
