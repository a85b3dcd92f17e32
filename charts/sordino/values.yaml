# In your chart, these go under `sordino:`. `sordino inject --values` takes them bare or that way.

# In a chart of your own, this is the `condition` of the dependency.
enabled: true

# The config file, verbatim. It is empty here because Helm would merge any example into yours.
# `listen` and `admin.listen` are overridden by `ports`, and `tracing.headers` is moved to a Secret.
config: {}

# false: your own chart includes sordino's templates. true: this chart renders only its values, and
# the post-renderer `sordino inject` adds the sidecar to the release's other charts.
postRenderer: false

# For `sordino inject` alone. Each stands for the flag of that name.
inject:
  # The app's container; if empty, the one that declares the port in config.upstream.url.
  container: ""
  # Only these Deployments, StatefulSets, DaemonSets or Rollouts; all that have that container if empty.
  workloads: []
  # The name to give the app's port if it has none.
  portName: ""
  # Add only the app's preStop delay. Use this for the release before you add the sidecar, and for the one that removes it.
  prepare: false
  # Only warn where callers could fail, or go around sordino.
  allowBypass: false

# false: the config is an annotation of the pod, so it rolls out and back with the app, and a bad
# one stops at the first pod. true: it is a ConfigMap, which old and new pods all reload.
liveReload: false

# true: an init container with `restartPolicy: Always`, which needs Kubernetes 1.29.
# false: an ordinary container. Include `sordino.container` in the matching list.
nativeSidecar: true

# How long a terminating pod goes on serving, while its endpoints are withdrawn.
drainSeconds: 10

image:
  # global.imageRegistry wins over this. Neither applies to a repository that names its own.
  registry: ""
  # No registry has this one: build the image, push it, and name it here.
  repository: sordino
  # The chart's appVersion if empty.
  tag: ""
  # Wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent

# Secrets, each as a name or as {name: NAME}. global.imagePullSecrets is added. In a chart of your
# own, include `sordino.imagePullSecrets`.
imagePullSecrets: []

ports:
  # Where sordino takes calls. It must differ from the app's port, the one in config.upstream.url.
  proxy: 8080
  # The sidecar declares that port under this name. Make it empty if the app's container does.
  proxyName: sordino
  # Probes, metrics and the status page.
  admin: 9464

# docs/performance.md has the figures behind these. There is no CPU limit: throttling shows in p99.
resources:
  requests:
    cpu: 100m
    memory: 32Mi
  limits:
    memory: 256Mi

# The user is the image's, 65532, or the one that the pod or OpenShift gives. In a pod with
# `runAsUser: 0`, set runAsUser here.
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault

# The timing of the probes. Only readiness depends on the app: it fails while the app's port is closed.
startupProbe:
  periodSeconds: 1
  failureThreshold: 30
livenessProbe:
  periodSeconds: 3
  timeoutSeconds: 3
  failureThreshold: 3
  # A sidecar that hangs does not react to SIGTERM, and would get the pod's whole grace period.
  terminationGracePeriodSeconds: 2
readinessProbe:
  periodSeconds: 3
  timeoutSeconds: 3
  failureThreshold: 2

# A variable replaces the chart's own of that name, but OTEL_RESOURCE_ATTRIBUTES is added to it.
extraEnv: []
# For a protobuf schema, certificates or a Unix socket. A mount may also name a volume of your pod.
extraVolumes: []
extraVolumeMounts: []

# Each that is set beats `config.tracing`.
otlp:
  # The base URL. $(K8S_NODE_IP) names a collector on the pod's node.
  endpoint: ""
  # grpc or http/protobuf
  protocol: ""
  # A Secret whose key holds `name=value,name=value`.
  headersSecret:
    name: ""
    key: headers

podMonitor:
  enabled: false
  labels: {}
  # The labels of your pods; app.kubernetes.io/instance: RELEASE if empty.
  selector: {}
  interval: 30s

prometheusRule:
  enabled: false
  labels: {}
  # Added to each alert, for routing.
  alertLabels: {}
  # The label matchers that pick these pods' series. If empty: the PodMonitor's job, or without
  # one, the namespace.
  selector: ""
  # The counter of the service's own guard, such as posteriors_missing_total, with any label
  # matchers. It adds an alert for a pod in which that moves while sordino enforces. sordino reads
  # the counter too, every 15 s, so that its status page agrees with that alert.
  guardMetric: ""
  # Where it reads it, such as http://127.0.0.1:9090/metrics; the app's /metrics if empty.
  guardUrl: ""

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  # Derived from the namespace and the name if empty, so that each release has its own.
  uid: ""

# Says who may reach the admin port.
networkPolicy:
  enabled: false
  labels: {}
  # The labels of your pods; app.kubernetes.io/instance: RELEASE if empty.
  selector: {}
  # Its peers, such as Prometheus's namespace; everyone if empty.
  from: []
  # A pod that any policy selects takes only what some policy admits, so this has no safe default.
  # allow: no other policy selects these pods, and this one admits everyone to every other port.
  # leave: other policies decide about those ports.
  otherPorts: ""

# Added to each object of this chart, and not to your pods.
commonLabels: {}

fullnameOverride: ""
