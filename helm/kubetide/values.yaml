image:
  # No image is published. Build and push one, and name it here. See docs/guides/install.md.
  repository: kubetide
  # If empty, the chart's appVersion is used. Quote a numeric tag, since YAML reads 1.10 as 1.1 and 0755
  # as 493.
  tag: ""
  # A digest, such as sha256:..., is used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
# Secrets for a private registry, such as [{name: my-registry}].
imagePullSecrets: []

# Each replica has its own watch and volume, and accepts the others' cursors. Scale with this value and
# not with `kubectl scale`, because the peers and the sinks' flags depend on it.
replicaCount: 1
# With several replicas, each copies the events that it missed from the others.
peers:
  enabled: true

# The namespaces to watch, through a Role in each. They must exist. If empty, the whole cluster is
# watched.
namespaces: []
# This name is stored in each event's `cluster` field.
clusterName: ""
# A fleet serves many clusters from one place, through Kafka. See docs/guides/fleet.md, and the values
# for each role in examples/.
fleet:
  # An "edge" also publishes this cluster's events, and needs clusterName. A "hub" serves what the edges
  # publish. It watches no cluster, so it needs `namespaces` empty, and `workloads` and `record` off.
  role: ""
  kafka:
    # Write each broker as HOST:PORT.
    brokers: []
    # An edge publishes to one topic. A hub may read several.
    topics: [kubetide]
    # TLS and SASL options, as for a Kafka sink. Secrets are mounted as for `sinks`. A hub's pod does
    # not start while one is missing.
    security: {}
  # A hub reports a cluster as silent when it has sent nothing for this long. If empty, that is 90s.
  silentAfter: ""
  # A hub does not report these retired clusters as silent. It keeps their history.
  forgetClusters: []
# Gives each event its true workload and labels, for which kubetide may list and watch pods, claims and
# their owners. When this is off, workloads are guessed from names, and there are no labels.
workloads:
  enabled: false
  # More kinds to watch, each as RESOURCE.GROUP, such as [rollouts.argoproj.io, nodes]. With
  # `namespaces`, a cluster-scoped kind such as nodes cannot be watched.
  kinds: []
# Writes Events for what Kubernetes leaves unsaid: OOM kills, exit codes, disruptions and rollouts. It
# turns `workloads` on, and lets kubetide create events.
record:
  enabled: false
  # The most Events that a replica writes in a second.
  rate: 50
  # Adds termination messages and change causes. They can hold secrets, which every reader of events would see.
  messages: false
# The list of a sinks file. See docs/guides/logs.md and docs/reference/sinks.md. Each sink gets a Lease
# that keeps its cursor, with one replica too. The chart mounts any Secret that a sink names as
# /etc/kubetide/secrets/SECRET/KEY. For example: [{name: chat, problems: true, slack:
# {url_file: /etc/kubetide/secrets/slack/url}}]
sinks: []
# The address of the web page, for links in alerts and messages. If empty, the Ingress's is used.
pageUrl: ""
# Events are kept for this long, or until the journal reaches maxSize.
retention: 7d
# If empty, the journal may use 80% of persistence.size.
maxSize: ""
# To cut retention or maxSize by more than half, repeat the new value here. Otherwise the pod refuses to
# start, so that a mistake such as 13m (minutes) for 13 months cannot delete the history.
confirmRetention: ""
confirmMaxSize: ""
logLevel: info

persistence:
  # If false, the journal is in an emptyDir, which is lost whenever the pod is replaced.
  enabled: true
  # 5Gi holds a week at 35 event versions a second. Kubernetes refuses to change the size or the class
  # in an upgrade, so follow docs/operations/deploy.md to grow the volume.
  size: 5Gi
  # Choose block storage. If empty, the cluster's default class is used. Use "-" for volumes that have
  # no class.
  storageClass: ""
  # Kubernetes does not apply fsGroup to a hostPath or NFS volume. This adds an init container that runs
  # as root, and gives the volume to the pod's user. The pod then meets only the `baseline` Pod Security
  # level. See "Storage" in docs/operations/deploy.md for other ways.
  chown: false

auth:
  # If false, anyone who can reach the pods can read every event.
  enabled: true
  # Only tokens for one of these audiences are accepted. If empty, kubetide accepts the tokens that the
  # API server does, and the reader account's tokens for NAME.NAMESPACE.svc.
  audiences: []
  # While the API server is down, a reader who was allowed within this time, such as 30m, stays allowed.
  outageGrace: ""
  # With "kubernetes", a scraper needs a token with `get` on /metrics, and uses TLS if that is on. With
  # "none", anyone can read metrics without TLS, so restrict them with networkPolicy. If empty, metrics
  # need a token whenever auth is enabled. Set this here and not in extraArgs, since the probes depend
  # on it.
  metrics: ""
# Creates an account that can only read the watched events, for people to sign in as. It needs
# auth.enabled and rbac.create.
reader:
  enabled: true

# Unless you set existingSecret or certManager, Helm makes a CA and a certificate, and keeps them across
# upgrades. Argo CD cannot do that, so there start from examples/argocd-values.yaml.
tls:
  # Turn TLS off only if something else, such as a service mesh, encrypts the traffic.
  enabled: true
  # A Secret of your own, with tls.crt and tls.key, and with ca.crt for clients.
  existingSecret: ""
  certManager:
    enabled: false
    # The issuer, such as {kind: ClusterIssuer, name: internal-ca}. If empty, the release gets its own
    # CA.
    issuerRef: {}
  # With existingSecret or certManager, the CA that clients should trust, in PEM. If empty, Helm looks
  # for the Secret's ca.crt.
  ca: ""
  # More DNS names and IP addresses for the certificate. It always covers the Services, the replicas and
  # localhost.
  extraNames: []
  # These namespaces get a copy of the ConfigMap that holds the CA that Helm made.
  caNamespaces: []

# Use "::" in an IPv6 or dual-stack cluster.
listenAddress: 0.0.0.0
# The containers and the Services use the same ports. Only the headless Service exposes metrics.
ports:
  grpc: 50051
  http: 8080
  metrics: 8081
service:
  type: ClusterIP
  annotations: {}
clusterDomain: cluster.local

# With 1,000 subscribers, ask for a whole core. With 10,000, also raise the memory limit to 768Mi. See
# "Sizing" in docs/operations/deploy.md.
resources:
  requests:
    cpu: 100m
    memory: 224Mi
  limits:
    memory: 512Mi

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
# A constraint with no labelSelector selects this release's pods.
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

# Lets OpenShift assign the pod's user and group ids. It also implies serviceMonitor.honorLabels: false.
openshift: false
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

serviceAccount:
  create: true
  # If empty, the release's full name is used.
  name: ""
  annotations: {}
rbac:
  create: true

# kube-prometheus-stack selects only the monitors and rules whose `release` label is the name of its own
# release.
serviceMonitor:
  enabled: false
  labels:
    release: kube-prometheus-stack
  interval: 30s
  # Set this to false if your Prometheus overrides honorLabels. An event's namespace is then in
  # `exported_namespace`, which the rules and the dashboard then use.
  honorLabels: true
  # The name that Prometheus expects in the certificate. If empty, that is NAME.NAMESPACE.svc.
  tlsServerName: ""
prometheusRule:
  enabled: false
  # Alerts to leave out, such as [KubeEventsEvicted].
  disabled: []
  labels:
    release: kube-prometheus-stack
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}
  # If empty, the dashboard goes in the release's namespace. Set this if Grafana searches only its own.
  namespace: ""

networkPolicy:
  enabled: false
  # Who may read events, and who may scrape metrics, written like a NetworkPolicy's `from`. If empty,
  # only pods in the release's namespace may.
  readers: []
  scrapers: []
  # Egress rules, which must allow the API server. The chart adds rules for peers, sinks, Kafka and DNS.
  # If empty, all egress is allowed.
  egress: []
  # Egress rules for the sinks' receivers and a fleet's brokers. If empty, any host may be reached on
  # the ports in their addresses.
  sinks: []

# An Ingress for REST, server-sent events and the web page.
ingress:
  enabled: false
  className: ""
  host: ""
  # The Secret with the host's certificate. Without it, tokens may be sent unencrypted.
  tlsSecret: ""
  annotations: {}

# More flags for `kubetide serve`, such as ["--max-subscribers=5000"].
extraArgs: []
extraEnv: []
# Write these as in a pod's spec. A sidecar needs its own securityContext to meet the `restricted` Pod
# Security level. The mounts go in kubetide's container. The chart already uses the volume names data,
# tmp, tls, peer-token, kafka, sinks and sink-secret-N.
extraContainers: []
extraVolumes: []
extraVolumeMounts: []
# These labels go on every object, including the pods.
commonLabels: {}
podLabels: {}
podAnnotations: {}
fullnameOverride: ""
