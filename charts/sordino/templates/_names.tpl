{{/* Helpers of this chart's own objects. The templates for a parent chart are in _sidecar.tpl. */}}

{{- define "sordino.fullname" -}}
{{- .Values.fullnameOverride | default (printf "%s-%s" .Release.Name .Chart.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Takes a list: the chart's context, and more labels. */}}
{{- define "sordino.metadata" -}}
{{- $ := first . -}}
{{- $own := dict
  "app.kubernetes.io/name" $.Chart.Name
  "app.kubernetes.io/instance" $.Release.Name
  "app.kubernetes.io/version" $.Chart.AppVersion
  "app.kubernetes.io/managed-by" $.Release.Service -}}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- toYaml (merge (dict) (last . | default dict) $own) | nindent 2 }}
{{- end }}

{{/* The config file. It fails on what would only show in a running pod. */}}
{{- define "sordino.config" -}}
{{- if not .Values.config }}
{{- fail "sordino.config is empty; `sordino suggest --helm TRAFFIC` writes one from recorded requests" }}
{{- end }}
{{- $own := printf "^http://(127\\.0\\.0\\.1|localhost|\\[::1\\]):(%d|%d)/?$" (int .Values.ports.proxy) (int .Values.ports.admin) }}
{{- if regexMatch $own .Values.config.upstream.url }}
{{- fail "sordino.config.upstream.url has one of sordino.ports; sordino takes over the app's port, so move the app to another" }}
{{- end }}
{{- toYaml .Values.config }}
{{- end }}
