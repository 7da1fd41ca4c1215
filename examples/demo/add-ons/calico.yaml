# Pods that are scheduled as Calico's are. The operator and Typha tolerate every taint, so they can come back to a
# node that is being drained.
apiVersion: v1
kind: Namespace
metadata:
  name: demo-calico
  labels: {team: network}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: calico-node, namespace: demo-calico}
spec:
  selector:
    matchLabels: {app: calico-node}
  template:
    metadata:
      labels: {app: calico-node}
      # A new node is Ready before its network agent is.
      annotations: {nodekeep.dev/start-time: 1s}
    spec:
      priorityClassName: system-node-critical
      hostNetwork: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {operator: Exists, effect: NoSchedule}
        - {operator: Exists, effect: NoExecute}
      containers:
        - name: agent
          image: registry.example.com/calico-node:1
          resources:
            requests: {cpu: 250m}
          volumeMounts: [{name: state, mountPath: /state}]
      volumes: [{name: state, hostPath: {path: /var/lib/demo/calico}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: tigera-operator, namespace: demo-calico}
spec:
  replicas: 1
  selector:
    matchLabels: {app: tigera-operator}
  template:
    metadata:
      labels: {app: tigera-operator}
    spec:
      hostNetwork: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {operator: Exists, effect: NoSchedule}
        - {operator: Exists, effect: NoExecute}
      containers:
        - name: operator
          image: registry.example.com/tigera-operator:1
          # A hostPath that is only read is not local data.
          volumeMounts: [{name: state, mountPath: /state, readOnly: true}]
      volumes: [{name: state, hostPath: {path: /var/lib/demo/calico}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: calico-typha, namespace: demo-calico}
spec:
  replicas: 2
  selector:
    matchLabels: {app: calico-typha}
  template:
    metadata:
      labels: {app: calico-typha}
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "true"}
    spec:
      priorityClassName: system-cluster-critical
      hostNetwork: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {operator: Exists, effect: NoSchedule}
        - {operator: Exists, effect: NoExecute}
      containers:
        - name: typha
          image: registry.example.com/calico-typha:1
          ports: [{containerPort: 5473}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: calico-typha, namespace: demo-calico}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: calico-typha}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: calico-controllers, namespace: demo-calico}
spec:
  replicas: 1
  selector:
    matchLabels: {app: calico-controllers}
  template:
    metadata:
      labels: {app: calico-controllers}
    spec:
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      containers:
        - name: controllers
          image: registry.example.com/calico-controllers:1
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: calico-controllers, namespace: demo-calico}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: calico-controllers}
