apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "nodekeep.clusterName" . }}
  labels: {{- include "nodekeep.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [nodekeep.dev]
    resources: [disruptionpolicies]
    verbs: [get, list, watch]
  - apiGroups: [nodekeep.dev]
    resources: [nodebaselines]
    verbs: [list, watch]
  - apiGroups: [nodekeep.dev]
    resources: [managednodes]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [nodekeep.dev]
    resources: [disruptionpolicies/status, managednodes/status, nodebaselines/status]
    verbs: [update]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
