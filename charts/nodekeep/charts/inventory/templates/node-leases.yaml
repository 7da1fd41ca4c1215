{{- if ne .Values.gc.deadNode.action "Ignore" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "nodekeep.clusterName" . }}
  namespace: kube-node-lease
  labels: {{- include "nodekeep.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "nodekeep.clusterName" . }}
  namespace: kube-node-lease
  labels: {{- include "nodekeep.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "nodekeep.clusterName" . }}
subjects: {{- include "nodekeep.subjects" . | nindent 2 }}
{{- end }}
