{{- if and (include "sordino.hasObjects" .) .Values.dashboard.enabled }}
{{- /* Grafana has one name space for the files, uids and titles of all dashboards. */}}
{{- $unique := include "sordino.job" . | sha256sum | trunc 12 | printf "sordino-%s" }}
{{- $dashboard := .Files.Get "files/dashboard.json" | fromJson }}
{{- $_ := set $dashboard "uid" (.Values.dashboard.uid | default $unique) }}
{{- $_ := set $dashboard "title" (include "sordino.job" . | printf "sordino: %s") }}
{{- range $dashboard.templating.list }}
{{- if eq .name "job" }}
{{- $_ := set . "current" (dict "text" (include "sordino.job" $) "value" (include "sordino.job" $)) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "sordino.fullname" . | trunc 53 | trimSuffix "-" }}-dashboard
  {{- include "sordino.metadata" (list . .Values.dashboard.labels) | nindent 2 }}
  annotations:
    {{- /* Flux would take Grafana's variables for its own, and leave them empty. */}}
    kustomize.toolkit.fluxcd.io/substitute: disabled
data:
  {{ $unique }}.json: |
    {{- toPrettyJson $dashboard | nindent 4 }}
{{- end }}
