# The service as plain manifests that know nothing of sordino. `sordino inject` adds it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ads
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app: ads
  template:
    metadata:
      labels:
        app: ads
    spec:
      containers:
        - name: app
          image: decision-service:0.1.0
          args: [--host=0.0.0.0, --port=8000]
          ports:
            - name: http
              containerPort: 8000
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
---
apiVersion: v1
kind: Service
metadata:
  name: ads
spec:
  selector:
    app: ads
  ports:
    - name: http
      port: 80
      targetPort: 8000
