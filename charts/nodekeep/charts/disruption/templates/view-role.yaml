{{- if .Values.aggregateToView }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "nodekeep.clusterName" . }}-view
  labels: {{- include "nodekeep.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [nodekeep.dev]
    resources: [disruptionpolicies, managednodes, nodebaselines, nodedisruptions]
    verbs: [get, list, watch]
{{- end }}
