# Generated from charts/common/values by `cargo xtask charts`.

# These apply to every nodekeep chart of the release.
global:
  # Where you pushed the images, such as registry.example.com/nodekeep. Unset, they must be on the nodes.
  imageRegistry: ''
  # The tag of every image. By default the chart's appVersion.
  imageTag: ''
  # Secrets for pulling them, as [registry] or [{name: registry}].
  imagePullSecrets: []

# Says what room each node really has.
# Like each section below, it takes all the values in charts/NAME/values.yaml.
inventory:
  enabled: true

# Retires the nodes that have expired, drifted or emptied.
disruption:
  enabled: true

# Puts servers outside the cluster behind ordinary Services.
endpoints:
  enabled: true

# Runs nodes without machines. For test clusters.
simulator:
  enabled: false
