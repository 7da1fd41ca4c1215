args:
{{- range .Values.schedulerNames }}
- {{ print "--scheduler-name=" . | quote }}
{{- end }}
