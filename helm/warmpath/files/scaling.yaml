# The fleet's totals. Each is divided by autoscaling.NAMEPerWorker, and the largest result wins.
# The first is empty if no router is scraped, and KEDA then removes no worker.
heldRequests: >-
  sum(avg_over_time(warmpath_held_requests{MATCHERS}[1m]))
  + sum(warmpath_demand_requests{MATCHERS})
backlogSeconds: >-
  sum(avg_over_time(warmpath_upstream_backlog_seconds{MATCHERS}[1m])) or vector(0)
# Short calls fall between scrapes, so any recent answer counts as one that is open.
openRequests: >-
  sum(avg_over_time(warmpath_upstream_in_flight{MATCHERS}[1m]))
  + (sum(rate(warmpath_upstream_requests_total{MATCHERS}[2m])) > bool 0)
  or vector(0)
