apiVersion: v1
kind: ConfigMap
metadata: {{- include "nodekeep.metadata" . | nindent 2 }}
data:
  config.json: | {{- include "inventory.config" . | nindent 4 }}
