# Pods that are scheduled as those of kube-prometheus are. Prometheus and Alertmanager keep their data in emptyDirs, and
# nothing keeps their replicas apart, so one node may hold more of them than their PodDisruptionBudgets let go at once.
apiVersion: v1
kind: Namespace
metadata:
  name: demo-monitoring
  labels: {team: observability}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: node-exporter, namespace: demo-monitoring}
spec:
  selector:
    matchLabels: {app: node-exporter}
  template:
    metadata:
      labels: {app: node-exporter}
    spec:
      priorityClassName: system-cluster-critical
      hostNetwork: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      containers:
        - name: exporter
          image: registry.example.com/node-exporter:1
          ports: [{containerPort: 9100}]
          resources:
            requests: {cpu: 100m, memory: 200Mi}
          volumeMounts: [{name: sys, mountPath: /host/sys, readOnly: true}]
      volumes: [{name: sys, hostPath: {path: /sys}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: prometheus, namespace: demo-monitoring}
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: prometheus}
  template:
    metadata:
      labels: {app: prometheus}
      annotations: {nodekeep.dev/start-time: 2s}
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: prometheus
          image: registry.example.com/prometheus:1
          resources:
            requests: {memory: 400Mi}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, emptyDir: {}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: prometheus, namespace: demo-monitoring}
spec:
  minAvailable: 1
  selector:
    matchLabels: {app: prometheus}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: alertmanager, namespace: demo-monitoring}
spec:
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: alertmanager}
  template:
    metadata:
      labels: {app: alertmanager}
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: alertmanager
          image: registry.example.com/alertmanager:1
          resources:
            requests: {memory: 100Mi}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, emptyDir: {}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: alertmanager, namespace: demo-monitoring}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: alertmanager}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: grafana, namespace: demo-monitoring}
spec:
  replicas: 1
  selector:
    matchLabels: {app: grafana}
  template:
    metadata:
      labels: {app: grafana}
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: grafana
          image: registry.example.com/grafana:1
          resources:
            requests: {cpu: 100m, memory: 100Mi}
          volumeMounts: [{name: data, mountPath: /data}, {name: scratch, mountPath: /tmp}]
      volumes:
        - {name: data, emptyDir: {}}
        - {name: scratch, emptyDir: {medium: Memory}}
