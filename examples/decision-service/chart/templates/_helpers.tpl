{{/* What Pod Security's `restricted` level asks of a container. */}}
{{- define "example.securityContext" -}}
runAsNonRoot: true
allowPrivilegeEscalation: false
capabilities:
  drop: [ALL]
seccompProfile:
  type: RuntimeDefault
{{- end }}
