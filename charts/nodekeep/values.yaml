# Generated from charts/common/values by `cargo xtask charts`.

# These values apply to every nodekeep chart of the release.
global:
  # The registry that you pushed the images to, such as registry.example.com/nodekeep. If it is not set, the
  # images must already be on the nodes.
  imageRegistry: ''
  # The tag of every image. The default is the chart's appVersion.
  imageTag: ''
  # The image pull Secrets for every image, written as [registry] or [{name: registry}].
  imagePullSecrets: []

# The inventory reports the free resources of each node. This section and the next three each accept all the values
# in charts/NAME/values.yaml.
inventory:
  enabled: true

# The disruption controller drains and removes the nodes that have expired, drifted or become empty.
disruption:
  enabled: true

# The endpoints controller puts servers outside the cluster behind ordinary Services.
endpoints:
  enabled: true

# The simulator runs nodes that have no machines. It is meant for test clusters.
simulator:
  enabled: false

alerts:
  # If true, the chart installs files/alerts.yaml as a PrometheusRule for the Prometheus Operator
  # (docs/monitoring.md).
  enabled: false
  # The labels by which your Prometheus selects rules.
  labels: {}
  # The URL at which your team reads docs/monitoring.md. If it is set, each alert links to its entry there.
  runbookURL: ''

dashboard:
  # If true, the chart installs files/dashboard.json as a ConfigMap for Grafana's sidecar.
  enabled: false
  # The labels by which Grafana's sidecar selects dashboards.
  labels:
    grafana_dashboard: '1'
