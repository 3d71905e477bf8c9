# No images are published. Build them with `make images`, push them, and name them here.
image:
  repository: belay-controller
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

runner:
  image:
    repository: belay-runner
    # Defaults to the chart's appVersion.
    tag: ""
    pullPolicy: IfNotPresent
  # How long a runner pod may take to start.
  creationTimeout: 5m
  # How long the runner of an object with alwaysCleanupRunnerPod: false is kept without a run.
  warmIdleTimeout: 2h
  providerCache:
    # In each namespace that has a PersistentVolumeClaim of this name, runners share providers there. See
    # docs/operations.md.
    claimName: ""
    # How much of its /tmp the controller uses to keep providers for the other runners. 0 turns that off.
    controllerMiB: 1024
  # Whether runners get the HTTP_PROXY, HTTPS_PROXY and NO_PROXY of extraEnv. Tenants can then read them.
  inheritProxy: true
  # Runners need no service account. These are for cloud identities: they get no rights, and stay after an uninstall.
  serviceAccount:
    create: true
    # Defaults to tf-runner, which objects use unless they set spec.serviceAccountName.
    name: ""
    annotations: {}
    # A service account is created in each of these namespaces, which must exist. Nothing runs there without tf-runner.
    allowedNamespaces: []
    # Whether runs wait for tf-runner in every namespace, for clusters in which something else creates it.
    required: false

# One replica is the leader, and the others are on standby.
replicaCount: 2
# The Deployment's strategy.
updateStrategy: {}

# The maximum number of concurrent runs in each shard.
concurrency: 24

# Each name adds a controller, which reconciles the objects whose label sharding.fluxcd.io/key has that value.
shards: []

# Whether a Terraform object may refer to an object in another namespace.
allowCrossNamespaceRefs: false

# Whether an object may pause its runner for a shell, by spec.breakTheGlass or the annotation.
allowBreakTheGlass: false

# Where health checks, webhooks and Git URLs may point. See docs/security.md.
egress:
  # Hosts, *.domains, addresses and networks. If the list is not empty, every other destination is refused.
  allow: []
  # Entries of the same forms. These destinations are refused even if another list allows them.
  deny: []
  # Loopback, link-local and the clouds' metadata addresses are refused unless they are listed here.
  allowReserved: []

# The URL of Flux's notification-controller, or "" for none. "auto" means the one in flux-system, if the cluster has
# Flux's notification API when the chart is installed or upgraded.
eventsAddress: auto
# The cluster's DNS domain, for that address.
clusterDomain: cluster.local

# How long one CA signs the certificates of new runs. A rotation never disturbs a run under way.
caCertValidityDuration: 168h
# How often to check whether the CA is due for rotation, and whether old CAs can be removed.
certRotationCheckFrequency: 30m

# See docs/security.md.
networkPolicy:
  controller:
    # Admits nothing to the controller but its health probes and, with metrics.enabled, scrapes.
    enabled: false
    # With metrics.enabled, the peers that may scrape the controller. Empty admits all.
    metricsFrom: []
    # More ingress rules.
    extraIngress: []
    # Egress rules. The API server's address differs between clusters, so all is allowed unless you narrow it.
    egress: [{}]
  # In each of these namespaces, which must exist, runner pods admit the controller and nothing else.
  runnerNamespaces: []

# See docs/monitoring.md. The controller serves its metrics on port 8080 whatever is set here.
metrics:
  # A Service for that port.
  enabled: false
  # Each of these three goes in the release's namespace unless it names another.
  serviceMonitor:
    enabled: false
    namespace: ""
    labels: {}
    annotations: {}
    # Replaces the selector of the Service.
    matchLabels: {}
    targetLabels: []
    # Any fields of a ServiceMonitor's endpoint.
    endpoint:
      interval: 15s
  prometheusRule:
    enabled: false
    namespace: ""
    labels: {}
    annotations: {}
    # The names of alerts to leave out.
    without: []
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    namespace: ""
    labels:
      grafana_dashboard: "1"
    annotations: {}

# trace, debug, info, warn or error.
logLevel: info
# console or json.
logEncoding: console

# The OCIRepository aws-package, which tofu-controller's chart installs by default.
awsPackage:
  install: false
  namespace: flux-system
  repository: ""
  tag: ""

# For the controller's pod, and for the accounts of runner.serviceAccount.
imagePullSecrets: []

# The rest applies to the controller's pod. Runner pods are shaped by each object's runnerPodTemplate.
rbac:
  create: true

serviceAccount:
  create: true
  # Defaults to belay-controller.
  name: ""
  annotations: {}

resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 1Gi

# A list of variables as a container has them, or a map of names to values.
extraEnv:
# Extra flags for the controller. They override the flags that the chart sets.
extraArgs: []
volumes: []
volumeMounts: []
# Fields to add to, or replace in, contexts that meet the restricted Pod Security level.
podSecurityContext: {}
securityContext: {}
priorityClassName: ""
terminationGracePeriodSeconds: 30
deploymentLabels: {}
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
