args:
{{- with .Values.dnsServer }}
- {{ print "--dns-server=" . | quote }}
{{- end }}
{{- with .Values.watchNamespace }}
- --watch-namespace={{ . }}
{{- end }}
{{- range .Values.allowCIDRs }}
- {{ print "--allow-cidr=" . | quote }}
{{- end }}
{{- range .Values.denyCIDRs }}
- {{ print "--deny-cidr=" . | quote }}
{{- end }}
{{- range .Values.allowRegistries }}
- {{ print "--allow-registry=" . | quote }}
{{- end }}
{{- with .Values.maxEndpoints }}
- --max-endpoints={{ int64 . }}
{{- end }}
{{- with .Values.maxProbesPerSecond }}
- --max-probes-per-second={{ int64 . }}
{{- end }}
