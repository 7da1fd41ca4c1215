# Upgrades the demo's fleet. The template comes first: a replacement from the old one would be born drifted.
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
    nodeInfo: {kubeletVersion: v1.34.3, osImage: Ubuntu 24.04.3 LTS}
---
apiVersion: nodekeep.dev/v1alpha1
kind: NodeBaseline
metadata:
  name: current
spec:
  kubeletVersion: v1.34.*
  osImage: Ubuntu 24.04*
