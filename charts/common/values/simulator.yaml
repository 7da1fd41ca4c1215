extraArgs:
  description: More flags, such as --no-taint or --take-over-selector=type=fake. Those that the chart sets are refused.
affinity:
  description: The default keeps the simulator off its groups' nodes, where it would only seem to run.
  default:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: nodekeep.dev/simulated-group, operator: DoesNotExist}]
resources:
  description: The request covers 1,000 nodes and 10,000 pods (docs/performance.md).
  default:
    limits: {memory: 256Mi}
