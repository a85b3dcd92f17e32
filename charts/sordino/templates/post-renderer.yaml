{{- if .Values.postRenderer }}
{{- /* `sordino inject` takes this out. No cluster has its kind, so without that Helm fails, and shows the kind. */}}
apiVersion: sordino.invalid/v1
kind: PassThePostRendererSordinoInject
metadata:
  name: {{ include "sordino.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
chartVersion: {{ .Chart.AppVersion | quote }}
kubeVersion: {{ .Capabilities.KubeVersion.Version | quote }}
values: {{ toJson .Values | toJson }}
{{- end }}
