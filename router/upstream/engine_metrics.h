/* Reads an engine's /metrics: Warmpath's own worker, vLLM, SGLang or llama.cpp. No I/O. */
#pragma once

#include "router/route/route.h"
#include "router/upstream/kinds.h"

/* The figures of any further data-parallel ranks are passed over. */
enum { ENGINE_RANKS_MAX = 256 };

struct engine_metrics {
    double start_time; /* changes when the engine restarts; 0 if it is not given */
    enum feature prefix_caching;
    size_t rank_count; /* 0 if it gives no figure */
    /* By the number that the rank header takes. */
    struct route_report ranks[ENGINE_RANKS_MAX];
};

void engine_metrics_read(struct engine_metrics *metrics, struct str text);

/* Every figure is unknown for a rank that the page lacks. */
struct route_report engine_metrics_of_rank(const struct engine_metrics *metrics, size_t rank);
/* Of all the ranks, as one cache. */
struct route_report engine_metrics_total(const struct engine_metrics *metrics);
