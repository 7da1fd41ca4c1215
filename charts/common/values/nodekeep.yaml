inventory:
  description: |-
    Says what room each node really has.
    Like each section below, it takes all the values in charts/NAME/values.yaml.
  # The subchart's own schema checks the rest.
  type: object
  default: {enabled: true}
disruption:
  description: Retires the nodes that have expired, drifted or emptied.
  type: object
  default: {enabled: true}
endpoints:
  description: Puts servers outside the cluster behind ordinary Services.
  type: object
  default: {enabled: true}
simulator:
  description: Runs nodes without machines. For test clusters.
  type: object
  default: {enabled: false}
