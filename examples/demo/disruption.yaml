apiVersion: nodekeep.dev/v1alpha1
kind: NodeBaseline
metadata:
  name: current
spec:
  kubeletVersion: v1.34.*
  osImage: Ubuntu 24.04*
---
apiVersion: nodekeep.dev/v1alpha1
kind: DisruptionPolicy
metadata:
  name: workers
spec:
  nodeSelector:
    matchLabels: {pool: workers}
  due:
    expireAfter: 21d
    expireJitter: 1d
    emptyAfter: 30s
    expect:
      baseline: current
