# A parent chart's switch for this one.
enabled:
  type: boolean
inventory:
  description: |-
    Says what room each node really has.
    Like each section below, it takes all the values in charts/NAME/values.yaml.
  default: {enabled: true}
disruption:
  description: Retires the nodes that have expired, drifted or emptied.
  default: {enabled: true}
endpoints:
  description: Puts servers outside the cluster behind ordinary Services.
  default: {enabled: true}
simulator:
  description: Runs nodes without machines. For test clusters.
  default: {enabled: false}
alerts:
  properties:
    enabled:
      description: Adds files/alerts.yaml as a PrometheusRule, for the Prometheus Operator (docs/monitoring.md).
      type: boolean
      default: false
    labels: &labels
      description: The labels by which your Prometheus selects rules.
      type: object
      additionalProperties: {type: string}
      default: {}
    runbookURL:
      description: Where your team reads docs/monitoring.md. Each alert then links to its entry there.
      type: string
      default: ""
dashboard:
  properties:
    enabled:
      description: Adds files/dashboard.json as a ConfigMap, for Grafana's sidecar.
      type: boolean
      default: false
    labels:
      <<: *labels
      description: The labels by which that sidecar selects dashboards.
      default: {grafana_dashboard: "1"}
