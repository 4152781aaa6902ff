#include "router/upstream/ranks.h"

#include <xxhash.h>

#include "common/log.h"
#include "router/upstream/sharing.h"

size_t ranks_count(const struct upstream *engine)
{
    size_t count = 1;
    while ((engine = engine->next_rank))
        count++;
    return count;
}

static struct upstream *add_after(struct router *router, struct upstream *last, struct error *error)
{
    struct upstream *engine = last->engine;
    struct upstream *rank = upstream_new(engine->name, engine->pool_count, error);
    if (!rank)
        return nullptr;
    if (upstream_set_server(rank, engine->url.address, &engine->url, error)) {
        upstream_free(rank);
        return nullptr;
    }
    rank->engine = engine;
    rank->rank = last->rank + 1;
    upstream_set_identity(
        rank, XXH3_64bits_withSeed(&engine->identity, sizeof engine->identity, rank->rank));
    last->next_rank = rank;
    fleet_add(router->fleet, rank);
    sharing_load(router->sharing, rank);
    return rank;
}

int ranks_resize(struct router *router, struct upstream *engine, size_t count, struct error *error)
{
    struct fleet *fleet = router->fleet;
    size_t before = ranks_count(engine);
    if (count == before)
        return 0;
    if (count > before &&
        fleet->worker_count + fleet->retired_count + count - before > ROUTE_WORKERS_MAX)
        return error_set(error, "its %zu ranks would make more than %d workers", count,
                         ROUTE_WORKERS_MAX);

    struct upstream *last = engine;
    engine->has_ranks = count > 1;
    while (last && last->rank + 1 < count)
        last = last->next_rank ? last->next_rank : add_after(router, last, error);
    if (!last)
        return -1;
    if (last->next_rank)
        fleet_retire(fleet, last->next_rank);
    log_info("worker %s has %zu data-parallel rank%s", engine->name, count, count > 1 ? "s" : "");
    return 0;
}

void ranks_report(struct fleet *fleet, struct upstream *engine,
                  const struct engine_metrics *metrics)
{
    int64_t now_us = fleet_lock(fleet);
    UPSTREAM_EACH_RANK (rank, engine) {
        struct route_report report = engine->next_rank ? engine_metrics_of_rank(metrics, rank->rank)
                                                       : engine_metrics_total(metrics);
        if (report.kv_capacity_tokens == ROUTE_UNKNOWN && engine->facts.kv_capacity_tokens)
            report.kv_capacity_tokens = engine->facts.kv_capacity_tokens;
        route_worker_report(fleet->route, rank->number, &report, now_us);
    }
    fleet_unlock(fleet, now_us);
}

size_t ranks_put_header(struct buf *headers, const struct upstream *worker)
{
    size_t before = headers->len;
    if (worker->engine->has_ranks)
        buf_printf(headers, UPSTREAM_RANK_HEADER ": %u\r\n", worker->rank);
    return headers->len - before;
}
