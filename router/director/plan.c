#include "router/director/plan.h"

#include <assert.h>

void plans_init(struct plans *plans, size_t lane_count)
{
    assert(lane_count <= LANES_MAX);
    memset(plans, 0, sizeof *plans);
    plans->lane_count = lane_count;
    maglev_fill(&plans->pair[0].table, nullptr, 0);
}

struct plan *plans_draft(struct plans *plans)
{
    uint64_t version = plans->version;
    for (size_t i = 0; i < plans->lane_count; i++)
        if (plans->taken[i].version != version)
            return nullptr;
    return &plans->pair[(version + 1) % 2];
}

void plans_publish(struct plans *plans)
{
    plans->version++;
}
