annotations:
  # The config is read once, so a change must restart the pods.
  nodekeep.dev/config-checksum: {{ include "inventory.config" . | sha256sum | quote }}
args:
  - --config=/etc/nodekeep/config/config.json
  {{- range .Values.schedulerNames }}
  - {{ print "--scheduler-name=" . | quote }}
  {{- end }}
  {{- if not .Values.api.readAdmission }}
  - --no-admission
  {{- end }}
  {{- if .Values.api.tlsSecret }}
  - --api-listen=[::]:8081
  - --api-tls-cert=/etc/nodekeep/tls/tls.crt
  - --api-tls-key=/etc/nodekeep/tls/tls.key
ports:
  - {name: api, containerPort: 8081, protocol: TCP}
  {{- end }}
volumes:
  - {name: nodekeep-config, configMap: {name: {{ include "nodekeep.name" . | quote }}}}
  {{- with .Values.api.tlsSecret }}
  - {name: nodekeep-tls, secret: {secretName: {{ . | quote }}}}
  {{- end }}
volumeMounts:
  - {name: nodekeep-config, mountPath: /etc/nodekeep/config, readOnly: true}
  {{- if .Values.api.tlsSecret }}
  - {name: nodekeep-tls, mountPath: /etc/nodekeep/tls, readOnly: true}
  {{- end }}
