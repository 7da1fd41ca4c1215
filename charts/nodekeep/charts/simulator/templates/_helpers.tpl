{{- /* Copied from charts/common/templates by `cargo xtask charts`. Do not edit. */ -}}
{{- define "nodekeep.name" -}}
{{ .Release.Name | trunc 50 | trimSuffix "-" | trimSuffix "." }}-{{ .Chart.Name }}
{{- end }}

{{- /* The name of a cluster-scoped object includes the namespace, so that releases in different namespaces do not collide. */}}
{{- define "nodekeep.clusterName" -}}
{{ include "nodekeep.name" . }}-{{ .Release.Namespace }}
{{- end }}

{{- /* Unlike a release's name, a Service's name must have no dot and must begin with a letter. */}}
{{- define "nodekeep.serviceName" -}}
{{ regexReplaceAll "^[0-9]" (include "nodekeep.name" . | replace "." "-") "n${0}" }}
{{- end }}

{{- /* Renders the fields that one chart adds to its pods, as YAML: annotations, args, env, ports, volumes and
volumeMounts, and accountAnnotations for their ServiceAccount. */}}
{{- define "nodekeep.own" -}}
{{- with .Files.Get "files/pod.tpl" }}{{ tpl . $ }}{{ end }}
{{- end }}

{{- define "nodekeep.selector" -}}
app.kubernetes.io/name: nodekeep-{{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nodekeep.ownLabels" -}}
{{ include "nodekeep.selector" . }}
app.kubernetes.io/part-of: nodekeep
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "nodekeep.labels" -}}
{{ include "nodekeep.ownLabels" . }}
{{- with .Values.commonLabels }}
{{ toYaml . }}
{{- end }}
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

{{- define "nodekeep.image" -}}
{{- with .Values.global.imageRegistry }}{{ trimSuffix "/" . }}/{{ end -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Values.global.imageTag | default .Chart.AppVersion }}
{{- with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{- /* Renders the fields of a pod's spec that say where the pod runs and as which user. */}}
{{- define "nodekeep.pod" -}}
# Service links are off, because the variables of a Service named nodekeep-<flag> could set that flag.
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- with concat (.Values.global.imagePullSecrets | default list) (.Values.imagePullSecrets | default list) }}
{{- $names := list }}
{{- range . }}{{ $names = append $names (kindIs "string" . | ternary (dict "name" .) .) }}{{ end }}
imagePullSecrets: {{- uniq $names | toYaml | nindent 2 }}
{{- end }}
{{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- with concat ((include "nodekeep.own" . | fromYaml).volumes | default list) (.Values.extraVolumes | default list) }}
volumes: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- /* Renders the fields of a container that do not depend on its arguments. */}}
{{- define "nodekeep.container" -}}
image: {{ include "nodekeep.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- with concat ((include "nodekeep.own" . | fromYaml).env | default list) (.Values.extraEnv | default list) }}
env: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with concat ((include "nodekeep.own" . | fromYaml).volumeMounts | default list) (.Values.extraVolumeMounts | default list) }}
volumeMounts: {{- toYaml . | nindent 2 }}
{{- end }}
{{- /* Null amounts are left out, because the API server would read them as zero. */}}
{{- $resources := dict }}
{{- range $kind, $amounts := .Values.resources }}
{{- range $name, $amount := $amounts }}
{{- if not (kindIs "invalid" $amount) }}{{ $resources = merge $resources (dict $kind (dict $name $amount)) }}{{ end }}
{{- end }}
{{- end }}
resources: {{- toYaml $resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- /* Renders the settings of the ServiceMonitor, as YAML. The chart's own are laid over the global ones. */}}
{{- define "nodekeep.serviceMonitor" -}}
{{- $own := .Values.serviceMonitor }}
{{- $global := .Values.global.serviceMonitor | default dict -}}
enabled: {{ or $own.enabled $global.enabled false }}
labels: {{ mergeOverwrite (dict) ($global.labels | default dict) ($own.labels | default dict) | toJson }}
interval: {{ or $own.interval $global.interval "" | quote }}
{{- end }}

{{- /* Renders the lines that a release's notes begin with. It takes the list of the controllers' charts. */}}
{{- define "nodekeep.notes" -}}
{{- $lacksRegistry := false }}
{{- range . }}
{{- $image := include "nodekeep.image" . }}
{{- $lacksRegistry = or $lacksRegistry (not (contains "/" $image)) }}
Deployment {{ include "nodekeep.name" . }} runs the image {{ $image }}.
{{- end }}
{{- if $lacksRegistry }}

WARNING: No registry is set, so the pods start only on nodes that already have their images. Set global.imageRegistry.
{{- end }}

If a pod stays unready, its log names the CRD or permission that it lacks:

  kubectl --namespace {{ (first .).Release.Namespace }} logs deployment/{{ include "nodekeep.name" (first .) }}

The plugin `kubectl nodekeep` shows free room, what would block a drain, and the progress of a rotation. To install it
from a checkout:

  cargo install --locked --path crates/cli
{{ end }}
