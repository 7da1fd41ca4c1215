# `cargo xtask dist` fills in the version, the homepage and the platforms.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: nodekeep
spec:
  shortDescription: Show free room on nodes, and whether pods fit
  description: |
    Counts the room on each node as the scheduler does, and says whether a
    workload fits, and if not why. It needs nothing installed in the cluster.
