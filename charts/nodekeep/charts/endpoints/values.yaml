image:
  # No image is published: name one that holds the nodekeep-endpoints binary as its entrypoint.
  repository: nodekeep-endpoints
  # By default the chart's appVersion.
  tag: ""

# One replica leads, and the others stand by.
replicas: 2

# error, warn, info, debug or trace.
logLevel: info
# text or json.
logFormat: text

resources:
  requests: {cpu: 10m, memory: 64Mi}
  limits: {memory: 256Mi}

crds:
  # Install and upgrade the CRDs with the chart. They survive an uninstall. Turn off if they are applied another way.
  enabled: true

# More flags.
extraArgs: []
