# Nodes without machines. worker-2 runs an old kubelet, and worker-3 gets no pod.
apiVersion: v1
kind: Node
metadata:
  name: worker-1
  labels: {pool: workers, topology.kubernetes.io/zone: zone-a}
status:
  capacity: {cpu: "4", memory: 16Gi, pods: "110"}
  allocatable: {cpu: 3920m, memory: 15Gi, pods: "110"}
  addresses: [{type: InternalIP, address: 198.51.100.1}]
  conditions: [{type: Ready, status: "True"}]
  nodeInfo: {kubeletVersion: v1.34.3, osImage: Ubuntu 24.04.3 LTS}
---
apiVersion: v1
kind: Node
metadata:
  name: worker-2
  labels: {pool: workers, topology.kubernetes.io/zone: zone-b}
status:
  capacity: {cpu: "4", memory: 16Gi, pods: "110"}
  allocatable: {cpu: 3920m, memory: 15Gi, pods: "110"}
  addresses: [{type: InternalIP, address: 198.51.100.2}]
  conditions: [{type: Ready, status: "True"}]
  nodeInfo: {kubeletVersion: v1.33.7, osImage: Ubuntu 24.04.3 LTS}
---
apiVersion: v1
kind: Node
metadata:
  name: worker-3
  labels: {pool: workers, topology.kubernetes.io/zone: zone-c}
status:
  capacity: {cpu: "4", memory: 16Gi, pods: "110"}
  allocatable: {cpu: 3920m, memory: 15Gi, pods: "110"}
  addresses: [{type: InternalIP, address: 198.51.100.3}]
  conditions: [{type: Ready, status: "True"}]
  nodeInfo: {kubeletVersion: v1.34.3, osImage: Ubuntu 24.04.3 LTS}
