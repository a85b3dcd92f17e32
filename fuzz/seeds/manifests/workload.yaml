apiVersion: apps/v1
kind: Deployment
metadata:
  name: ads
spec:
  template:
    metadata:
      labels: &labels
        app: ads
    spec:
      hostNetwork: false
      containers:
        - name: app
          lifecycle: null
          ports:
            - name: http
              containerPort: 8000
              hostPort: 8000
          livenessProbe:
            tcpSocket: {port: http}
  selector:
    matchLabels: {<<: *labels}
---
apiVersion: v1
kind: Service
spec:
  selector: {app: ads}
  ports:
    - port: 8000
      name: web
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
spec:
  endpoints:
    - port: web
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
spec:
  ingress:
    - ports:
        - port: http
  egress:
    - to:
        - ipBlock: {cidr: 10.0.0.0/8}
        - podSelector: {}
      ports:
        - port: 8000
---
apiVersion: cilium.io/v2
kind: CiliumNetworkPolicy
spec:
  endpointSelector: app == 'ads'
  ingress:
    - ports: ["8000-8001/TCP"]
