{{- $sordino := .Subcharts.sordino }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Chart.Name }}
      app.kubernetes.io/instance: {{ .Release.Name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ .Chart.Name }}
        app.kubernetes.io/instance: {{ .Release.Name }}
      {{- if $sordino }}
      annotations:
        {{- include "sordino.podAnnotations" $sordino | nindent 8 }}
      {{- end }}
    spec:
      {{- if and $sordino $sordino.Values.nativeSidecar }}
      initContainers:
        {{- include "sordino.container" $sordino | nindent 8 }}
      {{- end }}
      containers:
        - name: app
          image: {{ .Values.image }}
          args: [--host=0.0.0.0, --port=8000]
          env:
            - name: GUARD
              value: {{ .Values.guard }}
          ports:
            - name: http
              containerPort: {{ if $sordino }}{{ int $sordino.Values.ports.proxy }}{{ else }}8000{{ end }}
          readinessProbe:
            httpGet:
              path: /healthz
              port: 8000
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            {{- if $sordino }}
            {{- include "sordino.appLifecycle" $sordino | nindent 12 }}
            {{- else }}
            # Without a delay, the rollout that adds sordino would fail requests in the old pods.
            preStop:
              sleep:
                seconds: 10
            {{- end }}
          securityContext:
            {{- include "example.securityContext" . | nindent 12 }}
        {{- if and $sordino (not $sordino.Values.nativeSidecar) }}
        {{- include "sordino.container" $sordino | nindent 8 }}
        {{- end }}
      {{- if $sordino }}
      volumes:
        {{- include "sordino.volumes" $sordino | nindent 8 }}
      {{- with include "sordino.imagePullSecrets" $sordino }}
      imagePullSecrets:
        {{- . | nindent 8 }}
      {{- end }}
      {{- end }}
