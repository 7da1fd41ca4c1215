apiVersion: nodekeep.dev/v1alpha1
kind: NodeBaseline
metadata:
  name: current
spec:
  kubeletVersion: v1.33.*
  osImage: Ubuntu 24.04*
---
apiVersion: nodekeep.dev/v1alpha1
kind: DisruptionPolicy
metadata:
  name: workers
spec:
  nodeSelector:
    matchLabels: {pool: workers}
  mode: Enforce
  due:
    expireAfter: 21d
    expireJitter: 1d
    expect:
      baseline: current
  pace:
    budgets: [{nodes: 20%}]
  drain:
    # Simulated nodes need no more. The default is 15s.
    settleTime: 1s
    # The ingress pods on the host's ports stay until a load balancer would have dropped the node.
    loadBalancerDelay: 2s
    waitForJobs: 10m
    # Longhorn lifts a node's PodDisruptionBudget only once the node is cordoned.
    checkPDBsFirst: false
  provider:
    # The simulator replaces a deleted node, as a cloud's node group replaces a terminated machine.
    type: DeleteNode
