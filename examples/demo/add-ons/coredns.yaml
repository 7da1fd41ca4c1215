# Pods that are scheduled as CoreDNS's are when it serves a cluster: critical, and spread over zones and hosts.
# Its chart leaves the priority, the spread and the PodDisruptionBudget to whoever installs it.
apiVersion: v1
kind: Namespace
metadata:
  name: demo-dns
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coredns, namespace: demo-dns}
spec:
  replicas: 2
  selector:
    matchLabels: {app: coredns}
  template:
    metadata:
      labels: {app: coredns}
    spec:
      priorityClassName: system-cluster-critical
      tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: coredns}}
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: coredns}}
      containers:
        - name: dns
          image: registry.example.com/coredns:1
          resources:
            requests: {cpu: 100m, memory: 128Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: coredns, namespace: demo-dns}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: coredns}
