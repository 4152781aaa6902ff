/* The director's /metrics. */
#pragma once

#include "common/buf.h"
#include "router/director/roster.h"
#include "router/director/shared.h"

/* Over all lanes. */
uint64_t tally_outcome(const struct shared *shared, enum outcome outcome);

/* `missed` is how many frames the device dropped before a lane could read them. */
void tally_put_metrics(struct buf *out, const struct shared *shared, const struct roster *roster,
                       bool holds_vip, uint64_t missed);
