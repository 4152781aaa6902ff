# Everything that works with the chart's own workers, in a namespace that admits no privilege.
image: {repository: "localhost:5000/team/warmpath", tag: 20270102, pullSecrets: [pull]}
ipv6: true
router:
  replicas: 3
  settings: {max-held: 1000000, kv-events: false, log-level: warn}
  files:
    api-keys: {text: "sk-one acme\n"}
    ca-file: {configMap: trust, key: ca.pem}
  service: {type: LoadBalancer, port: 80, annotations: {example.com/internal: "true"}}
  env: [{name: TZ, value: UTC}]
  volumes: [{name: scratch, emptyDir: {}}]
  volumeMounts: [{name: scratch, mountPath: /scratch}]
  podAnnotations: {note: "a: b"}
  podLabels: {team: "007"}
  pod: {nodeSelector: {pool: edge}, securityContext: {}}
worker:
  hubToken: {secret: hub, key: token}
  modelCache: {persistentVolumeClaim: {claimName: models}}
  settings: {gpu-memory-share: 0.8}
  pod: {runtimeClassName: nvidia}
ingress: {enabled: true, className: nginx, host: "*.example.com", tlsSecret: certificate}
httpRoute: {enabled: true, parentRefs: [{name: public}], hostnames: [llm.example.com]}
monitoring:
  labels: {release: prometheus}
  serviceMonitor: {enabled: true}
  alerts: {enabled: true}
  dashboard: {enabled: true}
autoscaling: {enabled: true, prometheusUrl: "http://prometheus.monitoring:9090", minReplicas: 0}
client: {model: Qwen/Qwen3-8B, apiKey: {text: sk-one}}
benchmark: {enabled: true, settings: {workload: [chat, agents], load: 0.5}}
