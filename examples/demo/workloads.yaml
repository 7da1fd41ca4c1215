apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 18
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: web}
      containers:
        - name: web
          image: registry.example.com/web:1
          resources:
            requests: {cpu: 500m, memory: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: web
spec:
  maxUnavailable: 10%
  selector:
    matchLabels: {app: web}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: render
spec:
  replicas: 6
  selector:
    matchLabels: {app: render}
  template:
    metadata:
      labels: {app: render}
    spec:
      # GKE gives every pod this scheduler under its optimize-utilization profile. The demo's scheduler answers to it too.
      schedulerName: gke.io/optimize-utilization-scheduler
      containers:
        - name: render
          image: registry.example.com/render:1
          resources:
            requests: {cpu: 4500m, memory: 4Gi}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: queue
spec:
  replicas: 3
  selector:
    matchLabels: {app: queue}
  template:
    metadata:
      labels: {app: queue}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: topology.kubernetes.io/zone
              labelSelector:
                matchLabels: {app: queue}
      containers:
        - name: queue
          image: registry.example.com/queue:1
          resources:
            requests: {cpu: "1", memory: 8Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: queue
spec:
  minAvailable: 2
  selector:
    matchLabels: {app: queue}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: logs
spec:
  selector:
    matchLabels: {app: logs}
  template:
    metadata:
      labels: {app: logs}
    spec:
      priorityClassName: system-node-critical
      containers:
        - name: logs
          image: registry.example.com/logs:1
          resources:
            requests: {cpu: 100m, memory: 128Mi}
---
# An eviction would fail this Job for good, so the policy's waitForJobs lets it finish.
apiVersion: batch/v1
kind: Job
metadata:
  name: report
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {app: report}
      annotations: {nodekeep.dev/run-time: 90s}
    spec:
      restartPolicy: Never
      containers:
        - name: report
          image: registry.example.com/report:1
