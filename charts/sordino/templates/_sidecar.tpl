{{/* The templates for a parent chart. Call each with .Subcharts.sordino. */}}
{{/* src/tools/inject/sidecar.rs makes the same, and a test holds the two equal. */}}

{{/* A list item, for initContainers if nativeSidecar is true and for containers if it is false. */}}
{{- define "sordino.container" -}}
{{- include "sordino.checkContext" . -}}
{{- if .Values.enabled -}}
- name: sordino
  {{- with include "sordino.notes" . }}
  # {{ . }}
  {{- end }}
  image: {{ include "sordino.image" . | quote }}
  imagePullPolicy: {{ .Values.image.pullPolicy }}
  args:
    - run
    - --config=/etc/sordino/config.yaml
    - --listen=:{{ int .Values.ports.proxy }}
    - --admin-listen=:{{ int .Values.ports.admin }}
    - --control-socket=/run/sordino/control.sock
  {{- if .Values.nativeSidecar }}
    - --drain-file=/run/sordino/drain
  restartPolicy: Always
  {{- /* SIGTERM comes only after the app has gone: too late to move keep-alive callers away. */}}
  lifecycle:
    preStop:
      exec:
        command: [/sordino, drain, /run/sordino/drain]
  {{- else if not (dig "shutdown" "delay" "" .Values.config) }}
    - --shutdown-delay={{ int .Values.drainSeconds }}s
  {{- end }}
  {{- /* Then `kubectl describe` shows what is wrong with a config. */}}
  terminationMessagePolicy: FallbackToLogsOnError
  env:
    {{- include "sordino.env" . | nindent 4 }}
  ports:
    {{- with .Values.ports.proxyName }}
    - name: {{ quote . }}
      containerPort: {{ int $.Values.ports.proxy }}
    {{- end }}
    - name: sordino-admin
      containerPort: {{ int .Values.ports.admin }}
  {{- range $probe, $path := dict "startupProbe" "/healthz" "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
  {{ $probe }}:
    httpGet:
      path: {{ $path }}
      port: {{ int $.Values.ports.admin }}
    {{- with index $.Values $probe }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- end }}
  {{- with .Values.resources }}
  resources:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with .Values.securityContext }}
  securityContext:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  volumeMounts:
    {{- /* Never a subPath: the kubelet does not update those. */}}
    - name: sordino-config
      mountPath: /etc/sordino
      readOnly: true
    - name: sordino-run
      mountPath: /run/sordino
    {{- with .Values.extraVolumeMounts }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
{{- end }}

{{/* A line for the parent's NOTES.txt, if there is something to warn of. Helm shows no subchart's own notes. */}}
{{- define "sordino.notes" -}}
{{- $image := include "sordino.image" . }}
{{- if and .Values.enabled (regexMatch "^sordino[:@]" $image) (ne .Values.image.pullPolicy "Never") -}}
WARNING: no registry has the image {{ $image }}. Unless it is on the nodes already, push your build, and name it in sordino.image.repository.
{{- end }}
{{- end }}

{{/* List items, for the pod's volumes. */}}
{{- define "sordino.volumes" -}}
{{- include "sordino.checkContext" . -}}
{{- if .Values.enabled -}}
- name: sordino-config
  {{- if .Values.liveReload }}
  configMap:
    name: {{ include "sordino.fullname" . }}
  {{- else }}
  downwardAPI:
    items:
      - path: config.yaml
        fieldRef:
          fieldPath: metadata.annotations['sordino/config']
  {{- end }}
- name: sordino-run
  emptyDir:
    sizeLimit: 1Mi
{{- with .Values.extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}

{{/* List items, for the pod's imagePullSecrets. */}}
{{- define "sordino.imagePullSecrets" -}}
{{- include "sordino.checkContext" . -}}
{{- $secrets := list }}
{{- range concat ((.Values.global | default dict).imagePullSecrets | default list) (.Values.imagePullSecrets | default list) }}
{{- $secrets = append $secrets (kindIs "string" . | ternary (dict "name" .) .) }}
{{- end }}
{{- if and .Values.enabled $secrets }}
{{- uniq $secrets | toYaml }}
{{- end }}
{{- end }}

{{/* Map entries, for the pod's annotations. */}}
{{- define "sordino.podAnnotations" -}}
{{- include "sordino.checkContext" . -}}
{{- if and .Values.enabled .Values.liveReload -}}
sordino/config-map: {{ include "sordino.fullname" . | quote }}
{{- else if .Values.enabled -}}
sordino/config: |
  {{- include "sordino.config" . | nindent 2 }}
{{- end }}
{{- with and .Values.enabled (include "sordino.tracingHeaders" .) }}
sordino/headers-hash: {{ sha256sum . | trunc 12 | quote }}
{{- end }}
{{- end }}

{{/*
Map entries, for the app container's lifecycle. The app has to outlive the drain; beside a classic
sidecar, also the requests that arrive as that closes its port.
*/}}
{{- define "sordino.appLifecycle" -}}
{{- include "sordino.checkContext" . -}}
{{- if .Values.enabled -}}
{{- $seconds := add (int .Values.drainSeconds) (ternary 0 2 .Values.nativeSidecar) -}}
preStop:
  {{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
  sleep:
    seconds: {{ $seconds }}
  {{- else }}
  exec:
    command: [sleep, {{ $seconds | quote }}]
  {{- end }}
{{- end }}
{{- end }}

{{/* A variable can refer only to those before it, and one of extraEnv replaces the chart's own. */}}
{{- define "sordino.env" -}}
{{- $extra := dict }}
{{- range .Values.extraEnv }}
{{- $_ := set $extra .name . }}
{{- end }}
{{- $fields := dict "K8S_POD_NAME" "metadata.name" "K8S_NAMESPACE_NAME" "metadata.namespace" "K8S_NODE_NAME" "spec.nodeName" "K8S_NODE_IP" "status.hostIP" }}
{{- $env := list }}
{{- range $name, $field := $fields }}
{{- $own := dict "name" $name "valueFrom" (dict "fieldRef" (dict "fieldPath" $field)) }}
{{- $env = append $env (get $extra $name | default $own) }}
{{- end }}
{{- range .Values.extraEnv }}
{{- if not (or (hasKey $fields .name) (eq .name "OTEL_RESOURCE_ATTRIBUTES")) }}
{{- $env = append $env . }}
{{- end }}
{{- end }}

{{- $otlp := .Values.otlp }}
{{- if and $otlp.endpoint (not $extra.OTEL_EXPORTER_OTLP_ENDPOINT) }}
{{- $env = append $env (dict "name" "OTEL_EXPORTER_OTLP_ENDPOINT" "value" $otlp.endpoint) }}
{{- end }}
{{- if and $otlp.protocol (not $extra.OTEL_EXPORTER_OTLP_PROTOCOL) }}
{{- $env = append $env (dict "name" "OTEL_EXPORTER_OTLP_PROTOCOL" "value" $otlp.protocol) }}
{{- end }}
{{- if and $otlp.headersSecret.name (not $extra.OTEL_EXPORTER_OTLP_HEADERS) }}
{{- $env = append $env (dict "name" "OTEL_EXPORTER_OTLP_HEADERS" "valueFrom" (dict "secretKeyRef" $otlp.headersSecret)) }}
{{- end }}
{{- if include "sordino.tracingHeaders" . }}
{{- $secret := dict "name" (include "sordino.fullname" . | printf "%s-headers") "key" "headers" }}
{{- $env = append $env (dict "name" "SORDINO_TRACING_HEADERS" "valueFrom" (dict "secretKeyRef" $secret)) }}
{{- end }}

{{- /* The status page watches what these alerts watch. */}}
{{- $rule := .Values.prometheusRule }}
{{- $watched := dict "SORDINO_EXPECT_SCRAPES" "5m" "SORDINO_GUARD_METRIC" $rule.guardMetric "SORDINO_METRICS_URL" $rule.guardUrl }}
{{- range $name, $value := $watched }}
{{- if and $rule.enabled $value (not (hasKey $extra $name)) }}
{{- $env = append $env (dict "name" $name "value" $value) }}
{{- end }}
{{- end }}

{{- $attributes := "k8s.pod.name=$(K8S_POD_NAME),k8s.namespace.name=$(K8S_NAMESPACE_NAME),k8s.node.name=$(K8S_NODE_NAME)" }}
{{- $more := $extra.OTEL_RESOURCE_ATTRIBUTES | default dict }}
{{- if $more.valueFrom }}
{{- $env = append $env (dict "name" "EXTRA_RESOURCE_ATTRIBUTES" "valueFrom" $more.valueFrom) }}
{{- $attributes = print $attributes ",$(EXTRA_RESOURCE_ATTRIBUTES)" }}
{{- else if $more.value }}
{{- $attributes = print $attributes "," $more.value }}
{{- end }}
{{- append $env (dict "name" "OTEL_RESOURCE_ATTRIBUTES" "value" $attributes) | toYaml }}
{{- end }}
