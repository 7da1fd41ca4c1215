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
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # To tell which DaemonSets must be Ready on a replacement.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  # To tell whether pods fit elsewhere, and which volumes a node holds.
  - apiGroups: [""]
    resources: [namespaces, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [list, watch]
  - apiGroups: [nodekeep.dev]
    resources: [disruptionpolicies]
    verbs: [get, list, watch]
  - apiGroups: [nodekeep.dev]
    resources: [nodebaselines]
    verbs: [list, watch]
  - apiGroups: [nodekeep.dev]
    resources: [managednodes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [nodekeep.dev]
    resources: [disruptionpolicies/status, managednodes/status, nodebaselines/status]
    verbs: [update]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  {{- if .Values.allowEnforce }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Only for drain.forceAfter.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # How many pods an evicted workload wants, and whether an eviction ends a Job. A scale holds nothing but counts.
  - apiGroups: ["*"]
    resources: ["*/scale"]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  {{- end }}
  {{- if .Values.providers.clusterAPI.enabled }}
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machinedeployments, machinesets, machines]
    verbs: [get, list, watch]
  {{- if .Values.allowEnforce }}
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [patch, delete]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments/scale, machinesets/scale]
    verbs: [patch]
  {{- end }}
  {{- end }}
