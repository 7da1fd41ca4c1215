{{ include "nodekeep.controller" . }}
