#include "router/upstream/engine_metrics.h"

#include <math.h>

#include "proto/prometheus.h"

enum figure {
    WAITING,
    RUNNING,
    KV_USAGE,
    KV_CAPACITY,
    SUMMED_KV_CAPACITY, /* of all the ranks, whichever one it is labelled with */
    HOST_CAPACITY,
    BOTH_TIERS_CAPACITY,
    FIGURE_COUNT,
};

#define VLLM_CACHE_CONFIG "vllm:cache_config_info"

/* An engine that publishes a figure under an old and a new name gives both the same value. */
static const struct {
    const char *name;
    enum figure figure;
} series[] = {
    {"warmpath_worker_requests_waiting", WAITING},
    {"warmpath_worker_requests_running", RUNNING},
    {"warmpath_worker_kv_usage_ratio", KV_USAGE},
    {"warmpath_worker_kv_capacity_tokens", KV_CAPACITY},
    {"warmpath_worker_host_capacity_tokens", HOST_CAPACITY},
    {"vllm:num_requests_waiting", WAITING},
    {"vllm:num_requests_running", RUNNING},
    {"vllm:kv_cache_usage_perc", KV_USAGE},
    {"vllm:gpu_cache_usage_perc", KV_USAGE},
    {"sglang:num_queue_reqs", WAITING},
    {"sglang:num_running_reqs", RUNNING},
    {"sglang:token_usage", KV_USAGE},
    {"sglang:max_total_num_tokens", KV_CAPACITY},
    /* By default SGLang writes through, so its host tier also holds what the device does. */
    {"sglang:hicache_host_total_tokens", BOTH_TIERS_CAPACITY},
    {"llamacpp:requests_deferred", WAITING},
    {"llamacpp:requests_processing", RUNNING},
};

static const struct route_report unknown = {ROUTE_UNKNOWN, ROUTE_UNKNOWN, ROUTE_UNKNOWN,
                                            ROUTE_UNKNOWN, ROUTE_UNKNOWN};

struct table {
    struct row {
        double label;
        double figures[FIGURE_COUNT];
    } rows[ENGINE_RANKS_MAX];
    size_t count;
    /* vLLM's labels count through the whole deployment, and its header through one server. */
    bool counts_from_first;
};

static struct row *row_of(struct table *table, const struct prometheus_line *line)
{
    bool is_vllm = str_starts(line->name, "vllm:");
    double label = floor(fmax(prometheus_label_number(line, is_vllm ? "engine" : "dp_rank"), 0));
    table->counts_from_first = is_vllm;
    for (size_t i = 0; i < table->count; i++)
        if (table->rows[i].label == label)
            return &table->rows[i];
    if (table->count == ENGINE_RANKS_MAX)
        return nullptr;
    struct row *row = &table->rows[table->count++];
    row->label = label;
    for (size_t i = 0; i < FIGURE_COUNT; i++)
        row->figures[i] = ROUTE_UNKNOWN;
    return row;
}

/* The largest counts: SGLang repeats a figure for each GPU of a rank, and in parts by priority. */
static void note(struct table *table, const struct prometheus_line *line, enum figure figure,
                 double value)
{
    struct row *row = value >= 0 && value < 0x1p40 ? row_of(table, line) : nullptr;
    if (row)
        row->figures[figure] = MAX(row->figures[figure], value);
}

static void read_cache_config(struct engine_metrics *metrics, struct table *table,
                              const struct prometheus_line *line)
{
    note(table, line, KV_CAPACITY, prometheus_label_number(line, "kv_cache_size_tokens"));
    note(table, line, SUMMED_KV_CAPACITY,
         prometheus_label_number(line, "block_size") *
             prometheus_label_number(line, "num_gpu_blocks"));
    struct str caching = prometheus_label(line, "enable_prefix_caching");
    metrics->prefix_caching = str_is(caching, "True")    ? FEATURE_ON
                              : str_is(caching, "False") ? FEATURE_OFF
                                                         : FEATURE_UNKNOWN;
}

static struct route_report report_of(const struct row *row, size_t rank_count)
{
    const double *figures = row->figures;
    double capacity = figures[KV_CAPACITY] >= 1 ? figures[KV_CAPACITY]
                                                : figures[SUMMED_KV_CAPACITY] / (double)rank_count;
    double host = figures[BOTH_TIERS_CAPACITY] >= 0 && capacity >= 1
                      ? MAX(figures[BOTH_TIERS_CAPACITY] - capacity, 0)
                      : figures[HOST_CAPACITY];
    return (struct route_report){
        .waiting = llround(figures[WAITING]),
        .running = llround(figures[RUNNING]),
        .kv_capacity_tokens = capacity >= 1 ? llround(capacity) : ROUTE_UNKNOWN,
        .host_capacity_tokens = llround(host),
        .kv_usage = MIN(figures[KV_USAGE], 1),
    };
}

static void number_ranks(struct engine_metrics *metrics, const struct table *table)
{
    double first = table->counts_from_first ? INFINITY : 0;
    for (size_t i = 0; i < table->count; i++)
        first = MIN(first, table->rows[i].label);
    for (size_t i = 0; i < table->count; i++) {
        double rank = table->rows[i].label - first;
        if (!(rank < ENGINE_RANKS_MAX))
            continue;
        while (metrics->rank_count <= (size_t)rank)
            metrics->ranks[metrics->rank_count++] = unknown;
        metrics->ranks[(size_t)rank] = report_of(&table->rows[i], table->count);
    }
}

void engine_metrics_read(struct engine_metrics *metrics, struct str text)
{
    struct table table;
    table.count = metrics->rank_count = 0;
    table.counts_from_first = false;
    metrics->start_time = 0;
    metrics->prefix_caching = FEATURE_UNKNOWN;
    for (struct prometheus_line line; prometheus_next(&text, &line);) {
        if (str_is(line.name, VLLM_CACHE_CONFIG))
            read_cache_config(metrics, &table, &line);
        else if (str_is(line.name, "process_start_time_seconds") ||
                 str_is(line.name, "warmpath_worker_start_time_seconds"))
            metrics->start_time = line.value;
        for (size_t i = 0; i < COUNT(series); i++)
            if (str_is(line.name, series[i].name))
                note(&table, &line, series[i].figure, line.value);
    }
    number_ranks(metrics, &table);
}

struct route_report engine_metrics_of_rank(const struct engine_metrics *metrics, size_t rank)
{
    return rank < metrics->rank_count ? metrics->ranks[rank] : unknown;
}

static int64_t sum(int64_t a, int64_t b)
{
    return a == ROUTE_UNKNOWN || b == ROUTE_UNKNOWN ? ROUTE_UNKNOWN : a + b;
}

struct route_report engine_metrics_total(const struct engine_metrics *metrics)
{
    struct route_report total = engine_metrics_of_rank(metrics, 0);
    for (size_t i = 1; i < metrics->rank_count; i++) {
        const struct route_report *rank = &metrics->ranks[i];
        total = (struct route_report){
            .waiting = sum(total.waiting, rank->waiting),
            .running = sum(total.running, rank->running),
            .kv_capacity_tokens = sum(total.kv_capacity_tokens, rank->kv_capacity_tokens),
            .host_capacity_tokens = sum(total.host_capacity_tokens, rank->host_capacity_tokens),
            .kv_usage = total.kv_usage < 0 || rank->kv_usage < 0
                            ? ROUTE_UNKNOWN
                            : (total.kv_usage * (double)i + rank->kv_usage) / (double)(i + 1),
        };
    }
    return total;
}
