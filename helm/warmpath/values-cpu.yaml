# A small model on CPUs, for a cluster without GPUs: helm install -f values-cpu.yaml
router:
  resources:
    requests: {cpu: 100m, memory: 128Mi}

worker:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  device: cpu
  surge: 1
  startupSeconds: 600
  settings:
    threads: 2
    kv-cache-tokens: 16384
  resources:
    requests: {cpu: 500m, memory: 1536Mi}
    limits: {memory: 3Gi}

benchmark:
  settings:
    workload: system-prompt
    workers: 2
    context-tokens: 2048
    load: 0.3
    duration: 1m
  resources:
    requests: {cpu: 100m, memory: 128Mi}
