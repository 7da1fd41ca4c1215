# Pods that are scheduled as Cilium's are. Each has required anti-affinity to its own kind, and the proxy must run
# beside an agent. A real cluster would have either this or Calico.
apiVersion: v1
kind: Namespace
metadata:
  name: demo-cilium
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cilium-agent, namespace: demo-cilium}
spec:
  selector:
    matchLabels: {app: cilium-agent}
  template:
    metadata:
      labels: {app: cilium-agent}
    spec:
      priorityClassName: system-node-critical
      hostNetwork: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {app: cilium-agent}}
      containers:
        - name: agent
          image: registry.example.com/cilium-agent:1
          ports: [{containerPort: 4244}, {containerPort: 9879}]
          volumeMounts: [{name: state, mountPath: /state}, {name: scratch, mountPath: /tmp}]
      volumes:
        - {name: state, hostPath: {path: /var/lib/demo/cilium}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cilium-proxy, namespace: demo-cilium}
spec:
  selector:
    matchLabels: {app: cilium-proxy}
  template:
    metadata:
      labels: {app: cilium-proxy}
    spec:
      priorityClassName: system-node-critical
      hostNetwork: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: cilium.io/no-schedule, operator: NotIn, values: ["true"]}]
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {app: cilium-agent}}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {app: cilium-proxy}}
      containers:
        - name: proxy
          image: registry.example.com/cilium-proxy:1
          ports: [{containerPort: 9964}]
          volumeMounts: [{name: state, mountPath: /state}]
      volumes: [{name: state, hostPath: {path: /var/lib/demo/cilium}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cilium-operator, namespace: demo-cilium}
spec:
  replicas: 2
  selector:
    matchLabels: {app: cilium-operator}
  template:
    metadata:
      labels: {app: cilium-operator}
    spec:
      priorityClassName: system-cluster-critical
      hostNetwork: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node.cilium.io/agent-not-ready, operator: Exists}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {app: cilium-operator}}
      containers:
        - name: operator
          image: registry.example.com/cilium-operator:1
          ports: [{containerPort: 9234}, {containerPort: 9963}]
