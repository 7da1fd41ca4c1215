# Pods that are scheduled as Argo CD's are in its highly available form. No two replicas of Redis share a node, and the
# other components only prefer not to. None has a PodDisruptionBudget.
apiVersion: v1
kind: Namespace
metadata:
  name: demo-argocd
  labels: {team: delivery}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: argocd-redis, namespace: demo-argocd}
spec:
  replicas: 3
  selector:
    matchLabels: {app: argocd-redis}
  template:
    metadata:
      labels: {app: argocd-redis}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {app: argocd-redis}}
      containers:
        - name: redis
          image: registry.example.com/redis:1
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, emptyDir: {}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: argocd-controller, namespace: demo-argocd}
spec:
  replicas: 1
  selector:
    matchLabels: {app: argocd-controller}
  template:
    metadata:
      labels: {app: argocd-controller}
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: controller
          image: registry.example.com/argocd:1
          volumeMounts: [{name: scratch, mountPath: /tmp}]
      volumes: [{name: scratch, emptyDir: {}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: argocd-repositories, namespace: demo-argocd}
spec:
  replicas: 2
  selector:
    matchLabels: {app: argocd-repositories}
  template:
    metadata:
      labels: {app: argocd-repositories}
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: {app: argocd-repositories}}
      containers:
        - name: repositories
          image: registry.example.com/argocd:1
          volumeMounts: [{name: scratch, mountPath: /tmp}]
      volumes: [{name: scratch, emptyDir: {}}]
