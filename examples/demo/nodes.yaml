apiVersion: nodekeep.dev/v1alpha1
kind: SimulatedNodeGroup
metadata:
  name: workers
spec:
  replicas: 24
  zones: [zone-a, zone-b, zone-c]
  template:
    labels: {pool: workers}
    capacity: {cpu: "4", memory: 16Gi}
    nodeInfo: {kubeletVersion: v1.34.3, osImage: Ubuntu 24.04.3 LTS}
---
# These run an older kubelet than the NodeBaseline asks for.
apiVersion: nodekeep.dev/v1alpha1
kind: SimulatedNodeGroup
metadata:
  name: legacy
spec:
  replicas: 6
  zones: [zone-a, zone-b, zone-c]
  template:
    labels: {pool: workers}
    capacity: {cpu: "8", memory: 32Gi}
    nodeInfo: {kubeletVersion: v1.33.7, osImage: Ubuntu 24.04.3 LTS}
