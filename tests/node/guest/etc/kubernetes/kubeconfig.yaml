apiVersion: v1
kind: Config
clusters:
  - name: test
    cluster: {server: "https://10.200.0.1:6443", insecure-skip-tls-verify: true}
users:
  - name: test
    user: {token: test}
contexts:
  - name: test
    context: {cluster: test, user: test}
current-context: test
