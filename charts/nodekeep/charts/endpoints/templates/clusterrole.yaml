apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "nodekeep.clusterName" . }}
  labels: {{- include "nodekeep.labels" . | nindent 4 }}
rules:
  # Their addresses may not be published or probed.
  - apiGroups: [""]
    resources: [nodes, pods, services]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list, watch]
  # A Service of any namespace may be a source.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  {{- if not .Values.watchNamespace }}
  {{- include "nodekeep.endpoints.servingRules" . | nindent 2 }}
  {{- end }}
{{- if .Values.aggregateToEdit }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "nodekeep.clusterName" . }}-edit
  labels: {{- include "nodekeep.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [nodekeep.dev]
    resources: [thirdpartyservices]
    verbs: [get, list, watch, create, update, patch, delete]
{{- end }}
