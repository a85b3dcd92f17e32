apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
resolvConf: ""
# The tests run the name server, beside the node.
clusterDNS: [10.200.0.1]
clusterDomain: cluster.local
imageGCHighThresholdPercent: 100
# The API server has no client certificate to show for `kubectl exec` and `kubectl logs`.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
# Measuring disk use would take much of the emulated CPU.
localStorageCapacityIsolation: false
