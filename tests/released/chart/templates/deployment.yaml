{{- $sordino := .Subcharts.sordino }}
{{- $port := ternary 8000 8080 .Values.sordino.enabled }}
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
      annotations:
        kubectl.kubernetes.io/default-container: app
        {{- if $sordino }}
        {{- include "sordino.podAnnotations" $sordino | nindent 8 }}
        {{- end }}
    spec:
      {{- if and $sordino $sordino.Values.nativeSidecar }}
      initContainers:
        {{- include "sordino.container" $sordino | nindent 8 }}
      {{- end }}
      containers:
        {{- if and $sordino (not $sordino.Values.nativeSidecar) }}
        {{- include "sordino.container" $sordino | nindent 8 }}
        {{- end }}
        - name: app
          image: {{ .Values.image }}
          args: [--host=0.0.0.0, --port={{ $port }}]
          env:
            - name: GUARD
              value: {{ .Values.guard }}
          ports:
            - name: app
              containerPort: {{ $port }}
          readinessProbe:
            httpGet:
              path: /healthz
              port: app
          {{- if $sordino }}
          lifecycle:
            {{- include "sordino.appLifecycle" $sordino | nindent 12 }}
          {{- end }}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
      {{- if $sordino }}
      volumes:
        {{- include "sordino.volumes" $sordino | nindent 8 }}
      {{- end }}
