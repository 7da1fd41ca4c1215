{{- $providers := .Values.providers }}
{{- if or $providers.job.enabled $providers.clusterAPI.kubeconfigSecrets }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "nodekeep.name" . }}-providers
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodekeep.labels" . | nindent 4 }}
rules:
  {{- if $providers.job.enabled }}
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [get]
  {{- if .Values.allowEnforce }}
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, create]
  {{- end }}
  {{- end }}
  {{- with $providers.clusterAPI.kubeconfigSecrets }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ toJson . }}
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "nodekeep.name" . }}-providers
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodekeep.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "nodekeep.name" . }}-providers
subjects: {{- include "nodekeep.subjects" . | nindent 2 }}
{{- end }}
