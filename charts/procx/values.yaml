# The operator's image. An empty tag is the chart's appVersion.
image:
  repository: procx-operator
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# The procx image that generated pods use, unless a resource pins `worker.image`.
# Changing it replaces those pods, each after it has finished its jobs.
workerImage:
  repository: procx
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets that every namespace with resources holds.
  pullSecrets: []

# One replica leads and the others wait.
replicas: 2

# Watch this namespace alone, with a Role in place of a ClusterRole. Empty is every namespace.
watchNamespace: ""

# How often the operator asks each worker and watcher for its status.
pollInterval: 5s

log:
  level: info
  format: text

crds:
  # Turn it off where another release, or deploy/crds/, provides them.
  install: true

rbac:
  # Let the built-in view, edit and admin roles handle the three resources.
  aggregate: true

resources:
  requests: {cpu: 10m, memory: 64Mi}
  limits: {memory: 256Mi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  seccompProfile: {type: RuntimeDefault}

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

# Has the Prometheus operator scrape the operator and every generated pod.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Policies for namespaces that deny by default.
networkPolicy:
  enabled: false
  # The namespaces that hold resources. The default is watchNamespace, or else the release's.
  namespaces: []
  kedaNamespace: keda
  # Where Prometheus runs. Empty admits no scraper.
  monitoringNamespace: ""
  apiServerPorts: [443, 6443]
  # Egress rules that let workers, watchers and feeders reach your brokers.
  brokerEgress: []
