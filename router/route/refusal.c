#include "router/route/refusal.h"

#include "router/route/state.h"

size_t route_blocks_held_before(const struct route_request *request)
{
    return request->ticket.matched_blocks;
}

void route_remote_refused(struct route *route, uint32_t worker, const struct key_block *blocks,
                          size_t count, size_t kept)
{
    const struct key key = {.blocks = (struct key_block *)blocks, .count = count};
    const struct index_scale scale = {&route->ruler, route->workers[worker].tokens_per_weight};
    index_retract(route->index, worker, &key, &scale, kept);
}
