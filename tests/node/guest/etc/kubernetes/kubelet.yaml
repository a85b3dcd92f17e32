apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
resolvConf: ""
clusterDNS: [10.202.0.10]
imageGCHighThresholdPercent: 100
# The API server has no client certificate to show for `kubectl exec` and `kubectl logs`.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
# Measuring disk use would take much of the emulated CPU.
localStorageCapacityIsolation: false
