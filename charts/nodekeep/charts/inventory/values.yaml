# Generated from charts/common/values by `cargo xtask charts`.

# These apply to every nodekeep chart of the release.
global:
  # Where you pushed the images, such as registry.example.com/nodekeep. Unset, they must be on the nodes.
  imageRegistry: ''
  # The tag of every image. By default the chart's appVersion.
  imageTag: ''
  # Secrets for pulling them, as [registry] or [{name: registry}].
  imagePullSecrets: []

image:
  # The image's name, without a tag. global.imageRegistry goes before it.
  repository: nodekeep-inventory
  # By default global.imageTag, else the chart's appVersion.
  tag: ''
  # Pins the image, whatever its tag points to. Written as sha256:HEX.
  digest: ''
  # Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent

# Secrets in the release's namespace, as [registry] or [{name: registry}]. Added to global.imagePullSecrets.
imagePullSecrets: []

# One replica leads, and the others stand by.
replicas: 2

# error, warn, info, debug or trace.
logLevel: info

# text or json.
logFormat: text

# The request covers 1,000 nodes and 30,000 pods (docs/performance.md).
# The limit covers 5,000 and 150,000, with room for fit questions.
resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    memory: 256Mi

# More flags for the controller. Those that the chart sets itself are refused.
extraArgs: []

# More environment variables, as in a container: [{name: HTTPS_PROXY, value: …}].
extraEnv: []

# Volumes for the pods, for files that a flag names.
extraVolumes: []

# Where the container sees them.
extraVolumeMounts: []

# Labels for every object of the chart.
commonLabels: {}

# Labels for the pods alone.
podLabels: {}

# Annotations for the pods.
podAnnotations: {}

# Meets Pod Security `restricted`. On OpenShift, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

# The pods' PriorityClass.
priorityClassName: ''

# Labels that a node must have to run the pods.
nodeSelector:
  kubernetes.io/os: linux

# Taints that the pods bear.
tolerations: []

# The pods' affinity.
affinity: {}

# An entry without a labelSelector gets the pods' own. The defaults only prefer, so one node is enough.
topologySpreadConstraints:
- topologyKey: kubernetes.io/hostname
  maxSkew: 1
  whenUnsatisfiable: ScheduleAnyway
- topologyKey: topology.kubernetes.io/zone
  maxSkew: 1
  whenUnsatisfiable: ScheduleAnyway

podDisruptionBudget:
  # Lets a drain take one replica at a time. With a single replica there is no budget.
  enabled: true

networkPolicy:
  # Closes every port but those that the chart serves.
  enabled: true
  # Who may scrape, as NetworkPolicy peers. Empty means anyone.
  metricsFrom: []
  # Where the pods may connect, as egress rules. Anywhere by default; they must reach the API server.
  egress:
  - {}

# Puts prometheus.io/scrape on the pods, unless there is a ServiceMonitor.
scrapeAnnotations: true

serviceMonitor:
  # Makes a ServiceMonitor, and a headless Service for it. Needs the Prometheus Operator's CRDs.
  enabled: false
  # Labels by which your Prometheus selects it, such as {release: kube-prometheus-stack}.
  labels: {}
  # How often to scrape, such as 30s. By default as often as Prometheus does.
  interval: ''

api:
  # A Secret with tls.crt and tls.key. With it the API gets a Service, and asks every caller for a bearer token.
  # Without it the API listens only on the pod's loopback.
  tlsSecret: ''
  # Who the NetworkPolicy lets reach that Service. By default anyone.
  from: []

# Which nodes are offered to a custom scheduler (docs/inventory.md).
offers:
  # Zones whose nodes are not ours.
  excludeZones: []
  schedulerTaint:
    # The key of a taint that says whose a node is.
    key: ''
    # The value that makes it ours.
    value: ''
  # As in a pod.
  tolerations: []
  # Annotations with these prefixes become attributes.
  attributePrefixes: []
  # A node that lacks one of these is not offered.
  requiredAttributes: []

# Garbage collection (docs/garbage.md). The right to delete is granted only for rules that delete.
gc:
  deadNode:
    # Ignore, Report or Delete.
    action: Report
    # How long it must have held.
    after: 1h
    # Only these nodes, as for kubectl -l. Delete needs it.
    selector: ''
    # Conditions that, while True, make a node dead without waiting for `after`.
    conditions: []
  orphanedPod:
    # Ignore, Report or Delete.
    action: Report
    # How long it must have held.
    after: 1m
  terminalPod:
    # Ignore, Report or Delete.
    action: Report
    # How long it must have held.
    after: 24h
  stuckPod:
    # Ignore, Report or Delete.
    action: Report
    # How long it must have held.
    after: 30m
  pendingDeletedPod:
    # Ignore, Report or Delete.
    action: Report
    # How long it must have held.
    after: 1m
  unknownPod:
    # Ignore, Report or Delete.
    action: Report
    # How long it must have held.
    after: 5m
  ledger:
    # Where to ask which pods should exist.
    url: ''
    # The pods that it answers for, as for kubectl -l.
    selector: ''
  maxDeletesPerHour:
    # Of nodes.
    nodes: 10
    # Of pods.
    pods: 1000

# The names of further scheduler profiles that run the default filters. The pods of any other scheduler are not
# known to fit anywhere. default-scheduler and GKE's optimize-utilization scheduler need not be listed.
schedulerNames: []
