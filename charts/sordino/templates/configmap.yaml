{{- if and (include "sordino.hasObjects" .) .Values.liveReload }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "sordino.fullname" . }}
  {{- include "sordino.metadata" (list . dict) | nindent 2 }}
data:
  config.yaml: |
    {{- include "sordino.config" . | nindent 4 }}
{{- end }}
