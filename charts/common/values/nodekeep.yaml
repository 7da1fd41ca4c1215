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
