{{- /* Copied from charts/common/templates by `cargo xtask charts`. Do not edit. */ -}}
{{- $monitor := include "nodekeep.serviceMonitor" . | fromYaml }}
{{- if $monitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "nodekeep.serviceName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodekeep.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # Unready replicas are scraped too, because their metrics say what is wrong.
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
  labels: {{- mergeOverwrite (include "nodekeep.labels" . | fromYaml) $monitor.labels | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "nodekeep.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      # The labels node and namespace name the object that a series describes, so the scraped pod's must not replace them.
      honorLabels: true
      {{- with $monitor.interval }}
      interval: {{ . }}
      {{- end }}
{{- end }}
