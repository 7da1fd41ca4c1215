# Pods that are scheduled as Longhorn's are. Its operator also binds an instance manager pod to each
# node, under a PodDisruptionBudget that allows nothing until the node is cordoned. In the demo,
# crates/testkit/src/longhorn.rs does that.
apiVersion: v1
kind: Namespace
metadata:
  name: demo-longhorn
  labels: {team: storage}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: demo-longhorn
value: 1000000000
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: longhorn-manager, namespace: demo-longhorn}
spec:
  selector:
    matchLabels: {app: longhorn-manager}
  template:
    metadata:
      labels: {app: longhorn-manager}
    spec:
      priorityClassName: demo-longhorn
      containers:
        - name: manager
          image: registry.example.com/longhorn-manager:1
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, hostPath: {path: /var/lib/demo/longhorn}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: longhorn-ui, namespace: demo-longhorn}
spec:
  replicas: 2
  selector:
    matchLabels: {app: longhorn-ui}
  template:
    metadata:
      labels: {app: longhorn-ui}
    spec:
      priorityClassName: demo-longhorn
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 1
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: {app: longhorn-ui}}
      containers:
        - name: ui
          image: registry.example.com/longhorn-ui:1
          volumeMounts: [{name: scratch, mountPath: /tmp}]
      volumes: [{name: scratch, emptyDir: {}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: csi-attacher, namespace: demo-longhorn}
spec:
  replicas: 3
  selector:
    matchLabels: {app: csi-attacher}
  template:
    metadata:
      labels: {app: csi-attacher}
      # Longhorn adds this when its setting for cluster-autoscaler is on. Without it, the writable hostPath would block
      # the node with LocalData, unless the policy's allowLocalData has HostPath.
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "true"}
    spec:
      priorityClassName: demo-longhorn
      containers:
        - name: attacher
          image: registry.example.com/csi-attacher:1
          volumeMounts: [{name: socket, mountPath: /socket}]
      volumes: [{name: socket, hostPath: {path: /var/lib/demo/csi}}]
