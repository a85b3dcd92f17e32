{{- with and (include "sordino.hasObjects" .) (include "sordino.tracingHeaders" .) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "sordino.fullname" $ }}-headers
  {{- include "sordino.metadata" (list $ dict) | nindent 2 }}
stringData:
  headers: {{ quote . }}
{{- end }}
