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
  # The controller reads DaemonSets to tell which of them must have a Ready pod on a replacement node.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  # The controller reads these to tell whether pods fit on other nodes, and which volumes a node has.
  - apiGroups: [""]
    resources: [namespaces, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims]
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
    resources: [nodedisruptions]
    verbs: [get, list, create, patch, delete]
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
  # The controller deletes pods only for drain.forceAfter.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # The controller reads how many replicas an evicted workload wants, and whether an eviction would fail a Job.
  # The scale subresource exposes only replica counts and a selector.
  - apiGroups: ["*"]
    resources: ["*/scale"]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  {{- end }}
  {{- if .Values.allowReplaceFirst }}
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch]
  {{- if .Values.allowEnforce }}
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  # The ValidatingAdmissionPolicy in replace-first.yaml narrows what a patch may change.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, patch]
  {{- end }}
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
