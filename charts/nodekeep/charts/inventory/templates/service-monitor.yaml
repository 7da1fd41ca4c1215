{{- /* Copied from charts/common/templates by `cargo xtask charts`. Do not edit. */ -}}
{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "nodekeep.serviceName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodekeep.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # An unready replica's metrics say what is wrong with it.
  publishNotReadyAddresses: true
  selector: {{- include "nodekeep.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics, protocol: TCP}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "nodekeep.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- mergeOverwrite (include "nodekeep.labels" . | fromYaml) (.Values.serviceMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "nodekeep.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      # The node and namespace of a series are those that it is about, not those of our pod.
      honorLabels: true
      {{- with .Values.serviceMonitor.interval }}
      interval: {{ . }}
      {{- end }}
{{- end }}
