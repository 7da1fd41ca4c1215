args:
- --history-max-age={{ .Values.history.maxAge }}
- --history-max-records={{ .Values.history.maxRecords | int64 }}
{{- range .Values.schedulerNames }}
- {{ print "--scheduler-name=" . | quote }}
{{- end }}
