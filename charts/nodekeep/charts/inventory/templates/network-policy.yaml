{{- /* Copied from charts/common/templates by `cargo xtask charts`. Do not edit. */ -}}
{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "nodekeep.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "nodekeep.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 8080, protocol: TCP}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- range (include "nodekeep.own" . | fromYaml).ports }}
    - ports: [{port: {{ .containerPort }}, protocol: TCP}]
      {{- with $.Values.api.from }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  egress: {{- toYaml .Values.networkPolicy.egress | nindent 4 }}
{{- end }}
