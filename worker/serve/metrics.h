/* The worker's figures for Prometheus, and for routers that scrape. */
#pragma once

#include "common/buf.h"
#include "worker/engine/engine.h"

void metrics_write(struct buf *out, const struct engine_stats *stats, int64_t start_unix_us);
