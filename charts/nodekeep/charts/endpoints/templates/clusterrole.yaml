apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "nodekeep.clusterName" . }}
  labels: {{- include "nodekeep.labels" . | nindent 4 }}
rules:
  # The controller reads these to learn the cluster's own addresses, which it must not publish or probe.
  - apiGroups: [""]
    resources: [nodes, pods, services]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list, watch]
  # The controller reads all EndpointSlices, because a Service in any namespace may be an endpoint source, and
  # to notice a foreign slice of a Service that it fills.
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
