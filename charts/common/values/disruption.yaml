allowEnforce:
  description: |-
    Grants the rights that mode Enforce needs: to mark and delete nodes, and to evict and delete pods.
    It also adds the hook that lifts our marks before an uninstall. With false, policies can only observe.
  type: boolean
  default: true
providers:
  description: A provider is off while its rights are missing (docs/providers.md).
  properties:
    job:
      properties:
        enabled:
          description: |-
            Lets the controller read CronJobs and create Jobs in its own namespace, for provider Job and for pace.gate.
            A Job can use any ServiceAccount and Secret of that namespace.
          type: boolean
          default: false
    clusterAPI:
      properties:
        enabled:
          description: Lets the controller delete this cluster's Machines, and scale their MachineDeployments.
          type: boolean
          default: false
        kubeconfigSecrets:
          description: The Secrets of its own namespace that it may read, to reach Machines in another cluster.
          type: array
          uniqueItems: true
          items: {type: string, pattern: '^[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?$'}
          default: []
schedulerNames:
  description: |-
    The names of further scheduler profiles that run the default filters. The pods of any other scheduler are not
    known to fit anywhere. default-scheduler and GKE's optimize-utilization scheduler need not be listed.
  type: array
  uniqueItems: true
  items: {type: string, pattern: '^[^,\s]{1,253}$'}
  default: []
