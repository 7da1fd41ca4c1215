apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "nodekeep.clusterName" . }}
  labels: {{- include "nodekeep.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  # /api/v1/fit reads these kinds. If it may not read one, the answers that depend on that kind are Unknown.
  - apiGroups: [""]
    resources: [namespaces, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  {{- if .Values.api.readAdmission }}
  - apiGroups: [""]
    resources: [limitranges, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  {{- end }}
  # The inventory's page shows ManagedNodes, if the disruption controller is installed.
  - apiGroups: [nodekeep.dev]
    resources: [managednodes]
    verbs: [list, watch]
  {{- if .Values.api.readRotations }}
  - apiGroups: [nodekeep.dev]
    resources: [disruptionpolicies, nodedisruptions]
    verbs: [list]
  {{- end }}
  {{- $rules := include "inventory.rules" . | fromJson }}
  {{- if or (has "terminalPod" $rules.looking) (has "unknownPod" $rules.looking) }}
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
  {{- end }}
  {{- if $rules.deleting }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get{{ if has "deadNode" $rules.deleting }}, delete{{ end }}]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  {{- end }}
  {{- if without $rules.deleting "deadNode" }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  {{- end }}
  {{- if .Values.api.tlsSecret }}
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- end }}
