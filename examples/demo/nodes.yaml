apiVersion: nodekeep.dev/v1alpha1
kind: SimulatedNodeGroup
metadata:
  name: workers
spec:
  replicas: 30
  zones: [zone-a, zone-b, zone-c]
  template:
    labels: {pool: workers}
    capacity: {cpu: "8", memory: 16Gi}
    nodeInfo: {kubeletVersion: v1.33.7, osImage: Ubuntu 24.04.3 LTS}
