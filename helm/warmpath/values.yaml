# A "source" below is one of:
#   {secret: NAME, key: KEY}      a key of an existing Secret
#   {configMap: NAME, key: KEY}   a key of an existing ConfigMap
#   {text: CONTENTS}              kept in the chart's own Secret

image:
  # Where you pushed what `make images` built. The worker's image is REPOSITORY-worker,
  # and the director's REPOSITORY-director.
  repository: registry.example/warmpath
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []  # names

# Existing Services of vLLM, SGLang or llama.cpp, each [NAMESPACE/]NAME[:PORT].
# With none, and no worker or worker-dns in router.settings, the chart runs Warmpath's own workers.
services: []

fullnameOverride: ""
ipv6: false  # true where pods and Services are IPv6, or IPv6 first

router:
  replicas: 2
  # Any flag of warmpath-router, without its dashes. A list repeats the flag.
  settings:
    threads: 2
    log-format: json
    reload-interval: 5s  # for keys and certificates whose Secret changes
  # Any flag that names a file, with the file's source. For example:
  #   api-keys: {secret: warmpath-keys, key: keys}
  files: {}
  # A stopping router takes new calls for the delay, while the cluster learns of it, and open
  # ones then have the timeout. The pod's grace period follows from the two.
  drain:
    delaySeconds: 10
    timeoutSeconds: 300
  service:
    type: ClusterIP
    port: 8080
    annotations: {}
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 2Gi}  # above max-buffer-mib, which is 1,024
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  podLabels: {}
  # Fields for the pod's spec, such as nodeSelector, tolerations, affinity and priorityClassName.
  # Each replaces the chart's own, and `securityContext: {}` leaves the user id to the cluster.
  pod: {}

worker:
  replicas: 2
  model: Qwen/Qwen3-8B  # a hub name, or a folder in one of the volumes
  device: cuda  # or cpu; timing is for benchmarks only
  gpuResource: nvidia.com/gpu  # each worker on cuda takes one
  hubToken: {}  # a source, for gated models
  # Where models are downloaded to: any volume, such as {persistentVolumeClaim: {claimName: models}}.
  # Workers on several nodes need a ReadWriteMany claim. The default is an emptyDir on the node's
  # disk, so each new pod downloads again.
  modelCache: {}
  startupSeconds: 1800  # to download and load the model
  # Pods that a rollout may add. With 0 it needs no spare GPU, and runs one worker short.
  surge: 0
  # Any flag of warmpath-worker, without its dashes.
  settings:
    log-format: json
  drain:
    delaySeconds: 5
    timeoutSeconds: 300
  resources:
    requests: {cpu: "2", memory: 32Gi}
    limits: {memory: 32Gi}  # about half becomes the host cache tier
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  podLabels: {}
  pod: {}

# Routers share what they know through Redis. It holds only hashes, and can be lost at any time.
redis:
  enabled: true
  url: ""  # an external one, redis[s]://[USER@]HOST[:PORT][/DATABASE], in place of the bundled one
  maxMemoryMib: 256
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  podAnnotations: {}
  podLabels: {}
  pod: {}

# Sources. An empty one is generated at install and kept by upgrades. `helm template`, and so
# Argo CD, cannot see the old values and would change them at each sync: name Secrets there.
secrets:
  redisPassword: {}  # not generated for an external Redis
  saltSecret: {}
  adminToken: {}

networkPolicy:
  enabled: true  # workers and Redis admit only the routers

# An Ingress or an HTTPRoute needs router.files.api-keys, unless this is true.
authenticationIsUpstream: false

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  # For ingress-nginx. Another controller needs its own: no buffering, long timeouts, large bodies.
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-body-size: 64m

httpRoute:
  enabled: false
  parentRefs: []  # such as [{name: public, namespace: gateways}]
  hostnames: []

monitoring:
  labels: {}  # by which your Prometheus selects ServiceMonitors and rules
  # The label matchers of this release's series, if something other than the ServiceMonitor scrapes.
  matchers: ""
  serviceMonitor:
    enabled: false
    interval: 15s
  alerts:
    enabled: false
    firstTokenSeconds: 10  # the P95 above which first tokens count as slow
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# Scales the workers through KEDA, which reads the routers' metrics from Prometheus.
autoscaling:
  enabled: false
  prometheusUrl: ""
  # [NAMESPACE/]NAME of the Deployment to scale, when fronting existing Services.
  deployment: ""
  minReplicas: 1  # may be 0
  maxReplicas: 8
  heldRequestsPerWorker: 4
  backlogSecondsPerWorker: 2
  openRequestsPerWorker: 64  # keeps workers that are busy decoding
  scaleDownAfterSeconds: 600  # a removed worker takes its cache with it

# How `helm test` and the benchmark call the routers.
client:
  url: ""  # the routers' Service
  model: ""  # that of the chart's workers, or else the first that the routers list
  apiKey: {}  # a source that holds one key
  authority: {}  # a source of PEM certificates to trust, for routers with router.files.tls-cert
  podAnnotations: {}
  podLabels: {}
  pod: {}

# `warmpath-bench burst` as a Job. It runs again whenever its settings or the image change.
benchmark:
  enabled: false
  # Any flag of `warmpath-bench burst`, without its dashes.
  settings: {}
  resources:
    requests: {cpu: "1", memory: 512Mi}

# One address for the routers on bare metal, through DPDK: see docs/director.md. The routers then
# use their nodes' network, and the pods need a namespace that admits privileged ones.
director:
  enabled: false
  vip: ""  # a spare address on the nodes' layer-2 segment; clients call its port 8080
  routerNodes: {}  # kubernetes.io/hostname: IP, of each node that may run a router
  replicas: 2  # one holds the address, on nodes that run no router
  # DPDK's own options, which name one device.
  eal: [-l, "0", --no-huge, -m, "256", --no-pci, --no-shconf, --no-telemetry, "--vdev=net_af_packet0,iface=eth0"]
  privileged: false  # true for a NIC under vfio, which needs settings.address and one replica
  imageTag: ""  # in place of image.tag, so that routers and directors can be upgraded in turn
  # Any flag of warmpath-director, without its dashes. `address` is the node's unless set here.
  settings: {}
  resources:
    requests: {cpu: "1", memory: 512Mi}
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  podLabels: {}
  pod: {}
