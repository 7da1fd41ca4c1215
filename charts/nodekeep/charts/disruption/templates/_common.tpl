{{- /* Copied from charts/common/_common.tpl by `cargo xtask charts`. Do not edit. */ -}}
{{- define "nodekeep.name" -}}
{{ .Release.Name | trunc 50 | trimSuffix "-" }}-{{ .Chart.Name }}
{{- end }}

{{- /* Cluster-scoped objects of releases in different namespaces must not collide. */}}
{{- define "nodekeep.clusterName" -}}
{{ include "nodekeep.name" . }}-{{ .Release.Namespace }}
{{- end }}

{{- define "nodekeep.selector" -}}
app.kubernetes.io/name: nodekeep-{{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nodekeep.labels" -}}
{{ include "nodekeep.selector" . }}
app.kubernetes.io/part-of: nodekeep
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "nodekeep.metadata" -}}
name: {{ include "nodekeep.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "nodekeep.labels" . | nindent 2 }}
{{- end }}

{{- define "nodekeep.subjects" -}}
- kind: ServiceAccount
  name: {{ include "nodekeep.name" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- /* All that a controller needs but its own ClusterRole. */}}
{{- define "nodekeep.controller" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "nodekeep.metadata" . | nindent 2 }}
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
    resourceNames: [nodekeep-{{ .Chart.Name }}]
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
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "nodekeep.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas | int64 }}
  selector:
    matchLabels: {{- include "nodekeep.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nodekeep.labels" . | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: {{ include "nodekeep.name" . }}
      # Otherwise a Service named nodekeep-<flag> could set that flag.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ .Chart.Name }}
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          args:
            - --listen=[::]:8080
            - --leader-elect
            - --namespace={{ .Release.Namespace }}
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            {{- range .Values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- end }}
