resources:
  description: |-
    The request covers 1,000 nodes and 30,000 pods (docs/performance.md).
    The limit covers 5,000 and 150,000, with room for fit questions.
  default:
    limits: {memory: 256Mi}
api:
  properties:
    tlsSecret:
      description: |-
        A Secret with tls.crt and tls.key. With it the API gets a Service, and asks every caller for a bearer token.
        Without it the API listens only on the pod's loopback.
      type: string
      pattern: ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?)?$
      default: ""
    from:
      description: Who the NetworkPolicy lets reach that Service. By default anyone.
      type: array
      items: {kubernetes: NetworkPolicyPeer}
      default: []
offers:
  description: Which nodes are offered to a custom scheduler (docs/inventory.md).
  properties:
    excludeZones: &names
      description: Zones whose nodes are not ours.
      type: array
      items: {type: string}
      default: []
    schedulerTaint:
      properties:
        key: {description: The key of a taint that says whose a node is., type: string, default: ""}
        value: {description: The value that makes it ours., type: string, default: ""}
    tolerations:
      description: As in a pod.
      type: array
      items: {kubernetes: Toleration}
      default: []
    attributePrefixes:
      <<: *names
      description: Annotations with these prefixes become attributes.
    requiredAttributes:
      <<: *names
      description: A node that lacks one of these is not offered.
gc:
  description: Garbage collection (docs/garbage.md). The right to delete is granted only for rules that delete.
  properties:
    deadNode:
      properties:
        action: &action {description: "Ignore, Report or Delete.", enum: [Ignore, Report, Delete], default: Report}
        after: &after
          description: How long it must have held.
          type: string
          pattern: ^([0-9]+(\.[0-9]+)?(d|h|m|s|ms))+$
          default: 1h
        selector: {description: "Only these nodes, as for kubectl -l. Delete needs it.", type: string, default: ""}
        conditions:
          <<: *names
          items: {type: string, not: {const: Ready}}
          description: Conditions that, while True, make a node dead without waiting for `after`.
    orphanedPod:
      properties: {action: *action, after: {<<: *after, default: 1m}}
    terminalPod:
      properties: {action: *action, after: {<<: *after, default: 24h}}
    stuckPod:
      properties: {action: *action, after: {<<: *after, default: 30m}}
    pendingDeletedPod:
      properties: {action: *action, after: {<<: *after, default: 1m}}
    unknownPod:
      properties: {action: *action, after: {<<: *after, default: 5m}}
    ledger:
      properties:
        url: {description: Where to ask which pods should exist., type: string, pattern: '^(https?://[^@/\s]+(/\S*)?)?$', default: ""}
        selector: {description: "The pods that it answers for, as for kubectl -l.", type: string, default: ""}
    maxDeletesPerHour:
      properties:
        nodes: {description: Of nodes., type: integer, minimum: 0, maximum: 1000000, default: 10}
        pods: {description: Of pods., type: integer, minimum: 0, maximum: 1000000, default: 1000}
schedulerNames:
  description: |-
    The names of further scheduler profiles that run the default filters. The pods of any other scheduler are not
    known to fit anywhere. default-scheduler and GKE's optimize-utilization scheduler need not be listed.
  type: array
  uniqueItems: true
  items: {type: string, pattern: '^[^,\s]{1,253}$'}
  default: []
