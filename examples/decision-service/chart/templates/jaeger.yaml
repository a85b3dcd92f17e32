{{- if .Values.jaeger.enabled }}
# It keeps its traces in memory, so it is only for trying things out.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-jaeger
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: jaeger
      app.kubernetes.io/instance: {{ .Release.Name }}-jaeger
  template:
    metadata:
      labels: *labels
    spec:
      containers:
        - name: jaeger
          image: {{ .Values.jaeger.image }}
          env:
            - name: JAEGER_LISTEN_HOST
              value: 0.0.0.0
          readinessProbe:
            tcpSocket:
              port: 4318
            periodSeconds: 2
          securityContext:
            runAsUser: 10001
            {{- include "example.securityContext" . | nindent 12 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-jaeger
spec:
  selector:
    app.kubernetes.io/name: jaeger
    app.kubernetes.io/instance: {{ .Release.Name }}-jaeger
  ports:
    - name: otlp-http
      port: 4318
    - name: ui
      port: 16686
{{- end }}
