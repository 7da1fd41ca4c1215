{{- define "nodekeep.monitoringMetadata" -}}
name: {{ .root.Release.Name | trunc 50 | trimSuffix "-" | trimSuffix "." }}-{{ .name }}
namespace: {{ .root.Release.Namespace | quote }}
labels: {{- merge (dict "app.kubernetes.io/part-of" "nodekeep") (.labels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.alerts.enabled }}
{{- /* Only a live cluster lists apps/v1/Deployment, so `helm template` skips this check. */}}
{{- if and (.Capabilities.APIVersions.Has "apps/v1/Deployment") (not (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1")) }}
{{- fail "alerts.enabled needs the Prometheus Operator's CRDs, which this cluster lacks" }}
{{- end }}
{{- $rules := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- range $rule := (first $rules.groups).rules }}
{{- if eq $rule.alert "NodekeepNoLeader" }}
{{- range $name, $_ := $.Subcharts }}
{{- $_ := set $rule "expr" (printf "%s  or absent(nodekeep_build_info{program=\"nodekeep-%s\"})\n" $rule.expr $name) }}
{{- end }}
{{- end }}
{{- end }}
{{- with .Values.alerts.runbookURL }}
{{- $runbook := . }}
{{- range (first $rules.groups).rules }}
{{- $_ := set .annotations "runbook_url" (print $runbook "#" (lower .alert)) }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "nodekeep.monitoringMetadata" (dict "root" . "name" "alerts" "labels" .Values.alerts.labels) | nindent 2 }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}

{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "nodekeep.monitoringMetadata" (dict "root" . "name" "dashboard" "labels" .Values.dashboard.labels) | nindent 2 }}
data:
  nodekeep.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
