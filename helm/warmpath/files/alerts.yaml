groups:
  - name: warmpath
    rules:
      - alert: WarmpathHitRateFalling
        expr: >-
          sum(rate(warmpath_cached_tokens_total{MATCHERS}[15m]))
          / (sum(rate(warmpath_prompt_tokens_total{MATCHERS}[15m])) > 10)
          < 0.6 * (
          sum(rate(warmpath_cached_tokens_total{MATCHERS}[6h] offset 15m))
          / sum(rate(warmpath_prompt_tokens_total{MATCHERS}[6h] offset 15m)) > 0.1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The cache hit rate has fallen to {{ $value | humanizePercentage }}.
          description: >-
            That is under 60% of the last six hours' rate. A client may now change the start of its
            prompts, or workers have restarted. The routers' dashboard names the causes of misses.
      - alert: WarmpathHitsNotDelivered
        expr: >-
          sum(rate(warmpath_cached_tokens_total{MATCHERS}[15m]))
          / (sum(rate(warmpath_predicted_cached_tokens_total{MATCHERS}[15m])) > 10) < 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers deliver {{ $value | humanizePercentage }} of the hits that the routers expect.
          description: Prefix caching may be off in the engines. Run `warmpath doctor`.
      - alert: WarmpathErrors
        expr: >-
          sum(rate(warmpath_requests_total{MATCHERS,code=~"5..|429"}[5m]))
          / sum(rate(warmpath_requests_total{MATCHERS}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls fail or are turned away."
          description: Run `warmpath status` for each worker's last problem.
      - alert: WarmpathSlowFirstTokens
        expr: >-
          histogram_quantile(0.95, sum by (le) (rate(warmpath_first_token_seconds_bucket{MATCHERS}[5m])))
          > FIRST_TOKEN_SECONDS
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One stream in twenty waits {{ $value | humanizeDuration }} for its first token.
          description: The fleet has more prefill than it can do. Add workers, or raise the hit rate.
      - alert: WarmpathNoWorkers
        expr: sum(warmpath_demand_requests{MATCHERS}) > 0 or sum(warmpath_upstream_up{MATCHERS}) == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: No worker is up, or calls wait for a model that none serves.
          description: Check that the workers' pods are ready, and run `warmpath doctor`.
      - alert: WarmpathRoutersDown
        expr: absent(up{MATCHERS} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus can scrape no router.
          description: Check the routers' pods, and that Prometheus selects their ServiceMonitor.
      - alert: WarmpathDiscoveryFailing
        expr: min by (source) (warmpath_discovery_up{MATCHERS}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A router cannot follow {{ $labels.source }}.
          description: It keeps the last workers that it knew. Its log has the cause.
      - alert: WarmpathRedisDown
        expr: min(warmpath_redis_up{MATCHERS}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A router cannot reach Redis.
          description: Calls are still served, with fewer hits. The router's log has the cause.
