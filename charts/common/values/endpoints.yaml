resources:
  description: The request covers 1,000 resources of 10 addresses, among 1,000 nodes and 30,000 pods (docs/performance.md).
  default:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 256Mi}
watchNamespace:
  description: Serve only this namespace's ThirdPartyServices, with no right to write elsewhere. By default all.
  type: string
  pattern: ^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$
  default: ""
secretNamespaces:
  description: The namespaces whose Secrets the controller may read, for sources with a secretRef. They must exist.
  type: array
  uniqueItems: true
  items: {type: string, pattern: '^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$'}
  default: []
dnsServer:
  description: The DNS server to ask, as IP:PORT. By default the pod's own.
  type: string
  pattern: ^([0-9.]+(:[0-9]+)?|\[[0-9a-fA-F:]+\]:[0-9]+)?$
  default: ""
allowCIDRs: &ranges
  description: Addresses that may be dialled and published though a wider range is denied (docs/endpoints.md).
  type: array
  items: {type: string, pattern: '^(([0-9]{1,3}\.){3}[0-9]{1,3}|[0-9a-fA-F:]*:[0-9a-fA-F:]*)(/[0-9]{1,3})?$'}
  default: []
denyCIDRs:
  <<: *ranges
  description: Addresses to refuse, beside the cluster's own.
allowRegistries:
  description: Registries that may be asked though their address is denied, as HOST:PORT.
  type: array
  items: {type: string, pattern: '^([\w.-]+|\[[0-9a-fA-F:]+\]):[0-9]{1,5}$'}
  default: []
aggregateToEdit:
  description: |-
    Lets holders of the roles edit and admin write ThirdPartyServices.
    They can then have any address probed and published that the address policy does not deny.
  type: boolean
  default: false
