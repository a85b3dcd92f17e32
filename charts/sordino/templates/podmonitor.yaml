{{- if and (include "sordino.hasObjects" .) .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "sordino.fullname" . }}
  {{- include "sordino.metadata" (list . .Values.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    {{- include "sordino.selector" (list . .Values.podMonitor.selector) | nindent 4 }}
  podMetricsEndpoints:
    - port: sordino-admin
      path: /metrics
      interval: {{ .Values.podMonitor.interval }}
      {{- /* The operator's default, spelled out: the alerts must match it even if a tool renames this object. */}}
      relabelings:
        - targetLabel: job
          replacement: {{ include "sordino.job" . | quote }}
{{- end }}
