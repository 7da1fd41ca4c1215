{{- /* Renders two lists as JSON: the gc rules that are not ignored (looking), and those that delete (deleting). */}}
{{- define "inventory.rules" -}}
{{- $found := dict "looking" list "deleting" list }}
{{- range $name := list "deadNode" "orphanedPod" "terminalPod" "stuckPod" "pendingDeletedPod" "unknownPod" }}
{{- $action := (get $.Values.gc $name).action }}
{{- if ne $action "Ignore" }}{{ $_ := set $found "looking" (append $found.looking $name) }}{{ end }}
{{- if eq $action "Delete" }}{{ $_ := set $found "deleting" (append $found.deleting $name) }}{{ end }}
{{- end }}
{{- toJson $found }}
{{- end }}

{{- define "inventory.config" -}}
{{- $at := .Chart.IsRoot | ternary "" "inventory." }}
{{- $gc := deepCopy .Values.gc }}
{{- $offers := deepCopy .Values.offers }}
{{- if and (eq $gc.deadNode.action "Delete") (not (trim ($gc.deadNode.selector | default ""))) }}
{{- fail (printf "%sgc.deadNode.action Delete needs %sgc.deadNode.selector" $at $at) }}
{{- end }}
{{- if ne (empty $gc.ledger.url) (empty $gc.ledger.selector) }}
{{- fail (printf "%sgc.ledger needs both a url and a selector" $at) }}
{{- end }}
{{- if and (eq $gc.unknownPod.action "Delete") (not $gc.ledger.url) }}
{{- fail (printf "%sgc.unknownPod.action Delete needs %sgc.ledger" $at $at) }}
{{- end }}
{{- if and $offers.schedulerTaint.value (not $offers.schedulerTaint.key) }}
{{- fail (printf "%soffers.schedulerTaint has a value and no key" $at) }}
{{- end }}
{{- if not $gc.ledger.url }}{{ $_ := unset $gc "ledger" }}{{ end }}
{{- if not $offers.schedulerTaint.key }}{{ $_ := unset $offers "schedulerTaint" }}{{ end }}
{{- range $kind, $limit := $gc.maxDeletesPerHour }}{{ $_ := set $gc.maxDeletesPerHour $kind (int64 $limit) }}{{ end }}
{{- dict "offers" $offers "gc" $gc | toPrettyJson }}
{{- end }}
