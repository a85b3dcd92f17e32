{{/* The templates for a parent chart. Call each with .Subcharts.sordino. */}}

{{/* A list item, for initContainers if nativeSidecar is true and for containers if it is false. */}}
{{- define "sordino.container" -}}
{{- if .Values.enabled -}}
{{- $image := .Values.image -}}
- name: sordino
  {{- if $image.digest }}
  image: {{ printf "%s@%s" $image.repository $image.digest | quote }}
  {{- else }}
  image: {{ printf "%s:%s" $image.repository ($image.tag | default .Chart.AppVersion) | quote }}
  {{- end }}
  imagePullPolicy: {{ $image.pullPolicy }}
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
  env:
    {{- include "sordino.env" . | nindent 4 }}
  ports:
    - name: {{ .Values.ports.proxyName | quote }}
      containerPort: {{ int .Values.ports.proxy }}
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

{{/* List items, for the pod's volumes. */}}
{{- define "sordino.volumes" -}}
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
{{- end }}
{{- end }}

{{/* Map entries, for the pod's annotations. */}}
{{- define "sordino.podAnnotations" -}}
{{- if and .Values.enabled .Values.liveReload -}}
sordino/config-map: {{ include "sordino.fullname" . | quote }}
{{- else if .Values.enabled -}}
sordino/config: |
  {{- include "sordino.config" . | nindent 2 }}
{{- end }}
{{- end }}

{{/*
Map entries, for the app container's lifecycle. The app has to outlive the drain; beside a classic
sidecar, also the requests that arrive as that closes its port.
*/}}
{{- define "sordino.appLifecycle" -}}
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

{{- define "sordino.env" -}}
{{- range $name, $field := dict "K8S_POD_NAME" "metadata.name" "K8S_NAMESPACE_NAME" "metadata.namespace" "K8S_NODE_NAME" "spec.nodeName" "K8S_NODE_IP" "status.hostIP" -}}
- name: {{ $name }}
  valueFrom:
    fieldRef:
      fieldPath: {{ $field }}
{{ end -}}
- name: OTEL_RESOURCE_ATTRIBUTES
  value: k8s.pod.name=$(K8S_POD_NAME),k8s.namespace.name=$(K8S_NAMESPACE_NAME),k8s.node.name=$(K8S_NODE_NAME)
{{- with .Values.otlp.endpoint }}
- name: OTEL_EXPORTER_OTLP_ENDPOINT
  value: {{ quote . }}
{{- end }}
{{- with .Values.otlp.protocol }}
- name: OTEL_EXPORTER_OTLP_PROTOCOL
  value: {{ quote . }}
{{- end }}
{{- if .Values.otlp.headersSecret.name }}
- name: OTEL_EXPORTER_OTLP_HEADERS
  valueFrom:
    secretKeyRef:
      {{- toYaml .Values.otlp.headersSecret | nindent 6 }}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}
