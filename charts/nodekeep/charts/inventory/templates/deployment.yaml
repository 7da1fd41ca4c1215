{{- /* Copied from charts/common/templates by `cargo xtask charts`. Do not edit. */ -}}
{{- include "nodekeep.check" . -}}
{{- $selector := include "nodekeep.selector" . | fromYaml }}
{{- $own := include "nodekeep.own" . | fromYaml }}
{{- $annotations := dict }}
{{- if and .Values.scrapeAnnotations (not (include "nodekeep.serviceMonitor" . | fromYaml).enabled) }}
{{- $annotations = dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080" "prometheus.io/path" "/metrics" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "nodekeep.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas | int64 }}
  revisionHistoryLimit: 3
  strategy:
    # An old replica is stopped only once a new one has synced its caches, so a bad upgrade causes no outage.
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- mergeOverwrite (include "nodekeep.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with mergeOverwrite $annotations (.Values.podAnnotations | default dict) ($own.annotations | default dict) }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "nodekeep.name" . }}
      {{- include "nodekeep.pod" . | nindent 6 }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        {{- $ours := dict "labelSelector" (dict "matchLabels" $selector) }}
        {{- hasKey . "labelSelector" | ternary . (merge $ours .) | list | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
      containers:
        - name: {{ .Chart.Name }}
          {{- include "nodekeep.container" . | nindent 10 }}
          args:
            - --listen=[::]:8080
            - --leader-elect
            - --namespace={{ .Release.Namespace }}
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            {{- range concat ($own.args | default list) (.Values.extraArgs | default list) }}
            - {{ . | quote }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080, protocol: TCP}
            {{- range $own.ports }}
            - {{ toJson . }}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
