# Pods that are scheduled as those of ingress-nginx are, in both of its forms: a DaemonSet on the host's ports, and a
# Deployment with a PodDisruptionBudget. Both take a moment to close their connections.
apiVersion: v1
kind: Namespace
metadata:
  name: demo-ingress
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: ingress-public, namespace: demo-ingress}
spec:
  selector:
    matchLabels: {app: ingress-public}
  template:
    metadata:
      labels: {app: ingress-public}
      annotations: {nodekeep.dev/stop-time: 1s}
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      terminationGracePeriodSeconds: 300
      containers:
        - name: ingress
          image: registry.example.com/ingress:1
          ports: [{containerPort: 80, hostPort: 80}, {containerPort: 443, hostPort: 443}]
          resources:
            requests: {cpu: 100m, memory: 90Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ingress-internal, namespace: demo-ingress}
spec:
  replicas: 2
  selector:
    matchLabels: {app: ingress-internal}
  template:
    metadata:
      labels: {app: ingress-internal}
      annotations: {nodekeep.dev/stop-time: 1s}
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      terminationGracePeriodSeconds: 300
      containers:
        - name: ingress
          image: registry.example.com/ingress:1
          resources:
            requests: {cpu: 100m, memory: 90Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: ingress-internal, namespace: demo-ingress}
spec:
  minAvailable: 1
  selector:
    matchLabels: {app: ingress-internal}
