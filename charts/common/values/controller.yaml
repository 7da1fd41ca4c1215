# The values of every controller's chart, as the properties of a JSON schema. `cargo xtask charts` makes values.yaml and
# values.schema.json from these files. Objects are closed, and `kubernetes:` stands for the schema of that API type.
# The umbrella's switch for this chart, which Helm passes on. It is not a value of the chart alone.
enabled:
  type: boolean
image:
  properties:
    repository:
      description: The image's name, without a tag. global.imageRegistry goes before it.
      type: string
      minLength: 1
      default: nodekeep-CHART
    tag:
      description: By default global.imageTag, else the chart's appVersion.
      type: string
      pattern: ^(\w[\w.-]{0,127})?$
      default: ""
    digest:
      description: Pins the image, whatever its tag points to. Written as sha256:HEX.
      type: string
      pattern: ^(sha256:[0-9a-f]{64})?$
      default: ""
    pullPolicy:
      description: Always, IfNotPresent or Never.
      enum: [Always, IfNotPresent, Never]
      default: IfNotPresent
imagePullSecrets:
  description: "Secrets in the release's namespace, as [registry] or [{name: registry}]. Added to global.imagePullSecrets."
  type: array
  items: {anyOf: [{type: string}, {kubernetes: LocalObjectReference}]}
  default: []
replicas:
  description: One replica leads, and the others stand by.
  type: integer
  minimum: 0
  default: 2
logLevel:
  description: error, warn, info, debug or trace.
  enum: [error, warn, info, debug, trace]
  default: info
logFormat:
  description: text or json.
  enum: [text, json]
  default: text
resources:
  description: The request covers 1,000 nodes and 30,000 pods, and the limit 5,000 and 150,000 (docs/performance.md).
  properties:
    requests: &amounts
      type: [object, "null"]
      properties:
        cpu: {type: [string, number, "null"], minimum: 0, pattern: '^[0-9]+(\.[0-9]+)?m?$'}
        memory: &bytes {type: [string, number, "null"], minimum: 0, pattern: '^[0-9]+(\.[0-9]+)?(k|M|G|T|Ki|Mi|Gi|Ti)?$'}
        ephemeral-storage: *bytes
    limits: *amounts
  default:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}
extraArgs:
  description: More flags for the controller. Those that the chart sets itself are refused.
  type: array
  items: {type: string}
  default: []
extraEnv:
  description: "More environment variables, as in a container: [{name: HTTPS_PROXY, value: …}]."
  type: array
  items: {kubernetes: EnvVar}
  default: []
extraVolumes:
  description: Volumes for the pods, for files that a flag names.
  type: array
  items: {type: object, required: [name]}
  default: []
extraVolumeMounts:
  description: Where the container sees them.
  type: array
  items: {kubernetes: VolumeMount}
  default: []
commonLabels: &labels
  description: Labels for every object of the chart.
  type: object
  propertyNames: {pattern: '^([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$'}
  additionalProperties: {type: string, pattern: '^([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?$'}
  default: {}
podLabels:
  <<: *labels
  description: Labels for the pods alone.
podAnnotations:
  description: Annotations for the pods.
  type: object
  additionalProperties: {type: string}
  default: {}
podSecurityContext:
  description: Meets Pod Security `restricted`. On OpenShift, set runAsUser and runAsGroup to null.
  kubernetes: PodSecurityContext
  default:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
priorityClassName:
  description: The pods' PriorityClass.
  type: string
  pattern: ^([a-z0-9]([a-z0-9.-]*[a-z0-9])?)?$
  default: ""
nodeSelector:
  <<: *labels
  description: Labels that a node must have to run the pods.
  additionalProperties: {type: [string, "null"]}
  default: {kubernetes.io/os: linux}
tolerations:
  description: Taints that the pods bear.
  type: array
  items: {kubernetes: Toleration}
  default: []
affinity:
  description: The pods' affinity.
  kubernetes: Affinity
  default: {}
topologySpreadConstraints:
  description: An entry without a labelSelector gets the pods' own. The defaults only prefer, so one node is enough.
  type: array
  items: {kubernetes: TopologySpreadConstraint}
  default:
    - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
    - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
podDisruptionBudget:
  properties:
    enabled:
      description: Lets a drain take one replica at a time. With a single replica there is no budget.
      type: boolean
      default: true
networkPolicy:
  properties:
    enabled:
      description: Closes every port but those that the chart serves.
      type: boolean
      default: true
    metricsFrom:
      description: Who may scrape, as NetworkPolicy peers. Empty means anyone.
      type: array
      items: {kubernetes: NetworkPolicyPeer}
      default: []
    egress:
      description: Where the pods may connect, as egress rules. Anywhere by default; they must reach the API server.
      type: array
      minItems: 1
      items: {kubernetes: NetworkPolicyEgressRule}
      default: [{}]
scrapeAnnotations:
  description: Puts prometheus.io/scrape on the pods, unless there is a ServiceMonitor.
  type: boolean
  default: true
serviceMonitor:
  properties:
    enabled:
      description: Makes a ServiceMonitor, and a headless Service for it. Needs the Prometheus Operator's CRDs.
      type: boolean
      default: false
    labels:
      <<: *labels
      description: "Labels by which your Prometheus selects it, such as {release: kube-prometheus-stack}."
    interval:
      description: How often to scrape, such as 30s. By default as often as Prometheus does.
      type: string
      pattern: ^([0-9]+(ms|s|m|h))*$
      default: ""
