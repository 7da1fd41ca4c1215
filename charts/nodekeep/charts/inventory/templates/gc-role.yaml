{{- if (include "inventory.rules" . | fromJson).deleting }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "nodekeep.name" . }}-gc
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodekeep.labels" . | nindent 4 }}
rules:
  # RBAC cannot limit `create` to a name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [nodekeep-inventory-gc]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "nodekeep.name" . }}-gc
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodekeep.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "nodekeep.name" . }}-gc
subjects: {{- include "nodekeep.subjects" . | nindent 2 }}
{{- end }}
