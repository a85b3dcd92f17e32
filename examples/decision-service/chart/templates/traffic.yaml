{{- if .Values.traffic.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-traffic
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: traffic
      app.kubernetes.io/instance: {{ .Release.Name }}-traffic
  template:
    metadata:
      labels: *labels
    spec:
      containers:
        - name: caller
          image: {{ .Values.image }}
          command: [python3, caller.py]
          args:
            - {{ .Release.Name }}:80
            {{- if .Values.traffic.losePosteriors }}
            - --lose-posteriors
            {{- end }}
          securityContext:
            {{- include "example.securityContext" . | nindent 12 }}
{{- end }}
