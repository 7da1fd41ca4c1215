# Each section also takes the values of its subchart, in charts/<name>/values.yaml.

# Says what room each node really has.
inventory:
  enabled: true

# Finds the nodes that have expired, drifted or emptied.
disruption:
  enabled: true

# Puts servers outside the cluster behind ordinary Services.
endpoints:
  enabled: true

# Runs nodes without machines. For test clusters.
simulator:
  enabled: false
