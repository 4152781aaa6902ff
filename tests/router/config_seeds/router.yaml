worker:
  - http://a:1
threads: 2
gap-timeout: 1.5s
policy: least-load
kv-events: no
