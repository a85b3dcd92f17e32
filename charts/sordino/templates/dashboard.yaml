{{- if and .Values.enabled .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "sordino.fullname" . | trunc 53 | trimSuffix "-" }}-dashboard
  {{- include "sordino.metadata" (list . .Values.dashboard.labels) | nindent 2 }}
data:
  sordino.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
