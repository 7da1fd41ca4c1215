{{- /* Copied from charts/common/templates by `cargo xtask charts`. Do not edit. */ -}}
{{- if and .Values.podDisruptionBudget.enabled (gt (int64 .Values.replicas) 1) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "nodekeep.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # A replica that is not working must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "nodekeep.selector" . | nindent 6 }}
{{- end }}
