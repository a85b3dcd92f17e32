{{- if and (include "sordino.hasObjects" .) .Values.prometheusRule.enabled }}
{{- $job := printf "job=%q" (include "sordino.job" .) }}
{{- $namespace := printf "namespace=\"%s\"" .Release.Namespace }}
{{- $selector := .Values.prometheusRule.selector | default (ternary $job $namespace .Values.podMonitor.enabled) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "sordino.fullname" . }}
  {{- include "sordino.metadata" (list . .Values.prometheusRule.labels) | nindent 2 }}
spec:
  {{- /* The rules are a plain file, because Prometheus's templates look just like Helm's. */}}
  {{- $rules := .Files.Get "files/alerts.yaml" | replace "SELECTOR" $selector }}
  {{- with .Values.prometheusRule.guardMetric }}
  {{- $rules = $.Files.Get "files/guard-alert.yaml" | replace "SELECTOR" $selector | replace "GUARD_METRIC" . | print $rules }}
  {{- end }}
  {{- $spec := fromYaml $rules }}
  {{- if $spec.Error }}
  {{- fail "selector and guardMetric of sordino.prometheusRule must each be one line" }}
  {{- end }}
  {{- range (first $spec.groups).rules }}
  {{- $_ := mergeOverwrite .labels ($.Values.prometheusRule.alertLabels | default dict) }}
  {{- end }}
  {{- toYaml $spec | nindent 2 }}
{{- end }}
