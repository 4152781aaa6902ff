/* A prompt is announced to other routers when it is sent, so a worker's refusal must be too. */
#pragma once

#include "router/route/route.h"

/* How many of a sent request's blocks its worker held before it, and so holds still. */
size_t route_blocks_held_before(const struct route_request *request);

/* Undoes route_remote_sent(), but for the first `kept` blocks. */
void route_remote_refused(struct route *route, uint32_t worker, const struct key_block *blocks,
                          size_t count, size_t kept);
