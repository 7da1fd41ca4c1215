# Helm passes a parent chart's `nodekeep.enabled` on to this chart.
enabled:
  type: boolean
inventory:
  description: |-
    The inventory reports the free resources of each node. This section and the next three each accept all the values
    in charts/NAME/values.yaml.
  default: {enabled: true}
disruption:
  description: The disruption controller drains and removes the nodes that have expired, drifted or become empty.
  default: {enabled: true}
endpoints:
  description: The endpoints controller puts servers outside the cluster behind ordinary Services.
  default: {enabled: true}
simulator:
  description: The simulator runs nodes that have no machines. It is meant for test clusters.
  default: {enabled: false}
alerts:
  properties:
    enabled:
      description: |-
        If true, the chart installs files/alerts.yaml as a PrometheusRule for the Prometheus Operator
        (docs/monitoring.md).
      type: boolean
      default: false
    labels: &labels
      description: The labels by which your Prometheus selects rules.
      type: object
      additionalProperties: {type: string}
      default: {}
    runbookURL:
      description: |-
        The URL at which your team reads docs/monitoring.md. If it is set, each alert links to its entry there.
      type: string
      default: ""
dashboard:
  properties:
    enabled:
      description: If true, the chart installs files/dashboard.json as a ConfigMap for Grafana's sidecar.
      type: boolean
      default: false
    labels:
      <<: *labels
      description: The labels by which Grafana's sidecar selects dashboards.
      default: {grafana_dashboard: "1"}
