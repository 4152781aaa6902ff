#include "worker/serve/metrics.h"

#include "proto/prometheus.h"

#define GAUGE(name, value, help)                                                                   \
    prometheus_single(out, "warmpath_worker_" name, "gauge", help, value)
#define COUNTER(name, value, help)                                                                 \
    prometheus_single(out, "warmpath_worker_" name "_total", "counter", help, value)

void metrics_write(struct buf *out, const struct engine_stats *stats, int64_t start_unix_us)
{
    GAUGE("requests_waiting", stats->waiting, "Requests that have no share of a step yet.");
    GAUGE("requests_running", stats->running, "Requests being computed.");
    GAUGE("kv_usage_ratio", stats->kv_usage, "Share of the KV cache that running requests pin.");
    GAUGE("kv_capacity_tokens", stats->device_capacity_tokens, "Size of the device's KV cache.");
    GAUGE("kv_used_tokens", stats->device_used_tokens, "KV on the device, pinned or cached.");
    GAUGE("host_capacity_tokens", stats->host_capacity_tokens, "Size of the host tier.");
    GAUGE("host_used_tokens", stats->host_used_tokens, "KV in the host tier.");
    GAUGE("retained_tokens", stats->retained_tokens, "KV that clients have asked to keep.");
    GAUGE("start_time_seconds", (double)start_unix_us / SECOND_US, "When the worker started.");
    COUNTER("prompt_tokens", stats->query_tokens, "Tokens of prompts.");
    COUNTER("cached_tokens", stats->hit_tokens, "Tokens of prompts found in either tier.");
    COUNTER("host_cached_tokens", stats->host_hit_tokens, "Tokens loaded from the host tier.");
    COUNTER("computed_tokens", stats->computed_tokens, "Tokens that passed through the model.");
    COUNTER("generated_tokens", stats->output_tokens, "Tokens of answers.");
    COUNTER("steps", stats->steps, "Batches run.");
    COUNTER("preemptions", stats->preemptions, "Times that a request gave up its KV to others.");
}
