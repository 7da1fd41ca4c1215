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
  repository: nodekeep-disruption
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

# The request covers 1,000 nodes and 30,000 pods, and the limit 5,000 and 150,000 (docs/performance.md).
resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    memory: 128Mi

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

crds:
  # Install and upgrade the CRDs with the chart. They survive an uninstall. Turn off if you apply crds/.
  enabled: true

# Grants the rights that mode Enforce needs: to mark and delete nodes, and to evict and delete pods.
# It also adds the hook that lifts our marks before an uninstall. With false, policies can only observe.
allowEnforce: true

# A provider is off while its rights are missing (docs/providers.md).
providers:
  job:
    # Lets the controller read CronJobs and create Jobs in its own namespace, for provider Job and for pace.gate.
    # A Job can use any ServiceAccount and Secret of that namespace.
    enabled: false
  clusterAPI:
    # Lets the controller delete this cluster's Machines, and scale their MachineDeployments.
    enabled: false
    # The Secrets of its own namespace that it may read, to reach Machines in another cluster.
    kubeconfigSecrets: []

# The names of further scheduler profiles that run the default filters. The pods of any other scheduler are not
# known to fit anywhere. default-scheduler and GKE's optimize-utilization scheduler need not be listed.
schedulerNames: []
