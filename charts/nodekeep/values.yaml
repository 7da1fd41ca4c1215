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

alerts:
  # Adds files/alerts.yaml as a PrometheusRule, for the Prometheus Operator (docs/monitoring.md).
  enabled: false
  # The labels by which your Prometheus selects rules.
  labels: {}
  # Where your team reads docs/monitoring.md. Each alert then links to its entry there.
  runbookURL: ''

dashboard:
  # Adds files/dashboard.json as a ConfigMap, for Grafana's sidecar.
  enabled: false
  # The labels by which that sidecar selects dashboards.
  labels:
    grafana_dashboard: '1'
