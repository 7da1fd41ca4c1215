{{- /* Copied from charts/common/templates by `cargo xtask charts`. Do not edit. */ -}}
apiVersion: v1
kind: ServiceAccount
{{- $metadata := include "nodekeep.metadata" . | fromYaml }}
{{- with (include "nodekeep.own" . | fromYaml).accountAnnotations }}
{{- $metadata = merge $metadata (dict "annotations" .) }}
{{- end }}
metadata: {{- toYaml $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "nodekeep.clusterName" . }}
  labels: {{- include "nodekeep.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "nodekeep.clusterName" . }}
subjects: {{- include "nodekeep.subjects" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "nodekeep.metadata" . | nindent 2 }}
rules:
  # RBAC cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [nodekeep-disruption]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "nodekeep.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "nodekeep.name" . }}
subjects: {{- include "nodekeep.subjects" . | nindent 2 }}
