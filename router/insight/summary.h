/* The ledger as the admin port shows it. For the control thread. */
#pragma once

#include "common/jwrite.h"
#include "router/insight/insight.h"
#include "router/upstream/fleet.h"

/* Hit rates, lost tokens and costs over a window of up to LEDGER_MINUTES, or LEDGER_ALL_TIME. */
json_t *summary_of(struct insight *insight, struct fleet *fleet, int64_t window_us, int64_t now_us);

/* Prometheus's text format. */
void summary_put_metrics(struct buf *out, struct insight *insight);
