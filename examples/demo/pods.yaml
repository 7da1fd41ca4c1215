# worker-1 holds 1600m for this pod: its init container runs beside its sidecar, and that is its peak.
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  nodeName: worker-1
  initContainers:
    - name: proxy
      image: registry.example.com/proxy:1
      restartPolicy: Always
      resources: {requests: {cpu: 100m, memory: 64Mi}}
    - name: migrate
      image: registry.example.com/web:1
      resources: {requests: {cpu: 1500m, memory: 256Mi}}
  containers:
    - name: web
      image: registry.example.com/web:1
      resources: {requests: {cpu: 500m, memory: 1Gi}}
---
apiVersion: v1
kind: Pod
metadata:
  name: cache
spec:
  nodeName: worker-2
  containers:
    - name: cache
      image: registry.example.com/cache:1
      resources: {limits: {cpu: "1", memory: 8Gi}}
