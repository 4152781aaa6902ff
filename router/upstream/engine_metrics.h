/* Reads an engine's /metrics: Warmpath's own worker, vLLM, SGLang or llama.cpp. No I/O. */
#pragma once

#include "router/route/route.h"

struct engine_metrics {
    struct route_report report;
    double start_time; /* changes when the engine restarts; 0 if it is not given */
};

void engine_metrics_read(struct engine_metrics *metrics, struct str text);
