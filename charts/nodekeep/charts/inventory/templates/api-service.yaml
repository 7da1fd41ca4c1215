{{- if .Values.api.tlsSecret }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "nodekeep.serviceName" . | trunc 59 | trimSuffix "-" }}-api
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodekeep.labels" . | nindent 4 }}
spec:
  selector: {{- include "nodekeep.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: api, protocol: TCP}
{{- end }}
