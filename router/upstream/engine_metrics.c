#include "router/upstream/engine_metrics.h"

#include <math.h>

#include "proto/prometheus.h"

enum { RANKS_MAX = 4096 };

enum figure { WAITING, RUNNING, KV_USAGE, KV_CAPACITY, HOST_CAPACITY, START_TIME, FIGURE_COUNT };

/* An engine may publish a figure under an old and a new name at once; then the first here counts.
 */
static const struct {
    const char *name;
    enum figure figure;
} series[] = {
    {"warmpath_worker_requests_waiting", WAITING},
    {"warmpath_worker_requests_running", RUNNING},
    {"warmpath_worker_kv_usage_ratio", KV_USAGE},
    {"warmpath_worker_kv_capacity_tokens", KV_CAPACITY},
    {"warmpath_worker_host_capacity_tokens", HOST_CAPACITY},
    {"warmpath_worker_start_time_seconds", START_TIME},
    {"vllm:num_requests_waiting", WAITING},
    {"vllm:num_requests_running", RUNNING},
    {"vllm:kv_cache_usage_perc", KV_USAGE},
    {"vllm:gpu_cache_usage_perc", KV_USAGE},
    {"vllm:cache_config_info", KV_CAPACITY},
    {"sglang:num_queue_reqs", WAITING},
    {"sglang:num_running_reqs", RUNNING},
    {"sglang:token_usage", KV_USAGE},
    {"sglang:max_total_num_tokens", KV_CAPACITY},
    {"llamacpp:requests_deferred", WAITING},
    {"llamacpp:requests_processing", RUNNING},
    {"process_start_time_seconds", START_TIME},
};

static double value_of(const struct prometheus_line *line)
{
    /* SGLang gives a total, and its parts by priority. */
    if (!isnan(prometheus_label_number(line, "priority")))
        return NAN;
    if (!str_is(line->name, "vllm:cache_config_info"))
        return line->value;
    double tokens = prometheus_label_number(line, "kv_cache_size_tokens");
    return !isnan(tokens) ? tokens
                          : prometheus_label_number(line, "block_size") *
                                prometheus_label_number(line, "num_gpu_blocks");
}

void engine_metrics_read(struct engine_metrics *metrics, struct str text)
{
    /* Data-parallel ranks add up; tensor and pipeline ranks repeat one figure. */
    double sums[COUNT(series)] = {0}, samples[COUNT(series)] = {0}, ranks[COUNT(series)] = {0};
    for (struct prometheus_line line; prometheus_next(&text, &line);) {
        for (size_t i = 0; i < COUNT(series); i++) {
            double value = str_is(line.name, series[i].name) ? value_of(&line) : NAN;
            if (value >= 0 && value < 0x1p40) {
                sums[i] += value;
                samples[i]++;
                bool may_repeat = str_starts(line.name, "sglang:");
                double rank = fmin(fmax(prometheus_label_number(&line, "dp_rank"), 0), RANKS_MAX);
                ranks[i] = may_repeat ? fmax(ranks[i], rank + 1) : samples[i];
            }
        }
    }

    double figures[FIGURE_COUNT];
    for (size_t i = 0; i < FIGURE_COUNT; i++)
        figures[i] = ROUTE_UNKNOWN;
    for (size_t i = COUNT(series); i--;)
        if (samples[i])
            figures[series[i].figure] =
                sums[i] / samples[i] * (series[i].figure == KV_USAGE ? 1 : ranks[i]);

    metrics->start_time = MAX(figures[START_TIME], 0);
    metrics->report = (struct route_report){
        .waiting = llround(figures[WAITING]),
        .running = llround(figures[RUNNING]),
        .kv_capacity_tokens =
            figures[KV_CAPACITY] >= 1 ? llround(figures[KV_CAPACITY]) : ROUTE_UNKNOWN,
        .host_capacity_tokens = llround(figures[HOST_CAPACITY]),
        .kv_usage = MIN(figures[KV_USAGE], 1),
    };
}
