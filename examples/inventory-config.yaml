# For `nodekeep-inventory --config` and `kubectl nodekeep garbage --config`. The chart takes the same as values.
offers:
  excludeZones: [eu-west-1z]
  schedulerTaint: {key: example.com/scheduler, value: ours}
  tolerations:
    - {key: example.com/gpu, operator: Exists}
  attributePrefixes: [example.com/]
  requiredAttributes: [hostIp]
gc:
  deadNode: {action: Delete, after: 1h, selector: pool=batch, conditions: [Stopped]}
  orphanedPod: {action: Delete}
  terminalPod: {action: Report, after: 3d}
  maxDeletesPerHour: {nodes: 5, pods: 500}
