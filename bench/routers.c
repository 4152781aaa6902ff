#include "bench/routers.h"

#include <stdlib.h>

#include "bench/prompt.h"
#include "common/random.h"

enum { HELD_MAX = 10000 };

#define SCRAPE_US (50 * MILLISECOND_US)
/* What is published at one tick is delivered at the next. */
#define SHARE_US (10 * MILLISECOND_US)

struct replica {
    struct route *route;
    struct route_group *group;
    struct route_load *published; /* for each worker */
};

struct sent {
    uint32_t router, worker, request;
};

struct routers {
    struct balancer balancer;
    struct balancer_setup setup;
    uint64_t random;
    uint64_t scrapes;
    int64_t scrape_at_us, share_at_us;

    /* A log of all that was sent, and how much of it the others know or will at the next tick. */
    struct sent *sent;
    size_t sent_count, published_count, delivered_count;
    struct key key;
    struct replica replicas[];
};

static struct routers *routers_of(struct balancer *balancer)
{
    return CONTAINER_OF(balancer, struct routers, balancer);
}

static void note_sent(struct routers *routers, struct sim_call *call)
{
    call->sample->worker = call->route.worker;
    routers->sent[routers->sent_count++] =
        (struct sent){call->router, call->route.worker, call->sample->request};
}

static enum balancer_decision submit(struct balancer *balancer, struct sim_call *call,
                                     int64_t now_us)
{
    struct routers *routers = routers_of(balancer);
    call->router = (uint32_t)random_below(&routers->random, routers->setup.fleet->routers);
    struct replica *replica = &routers->replicas[call->router];
    call->route = (struct route_request){.group = replica->group,
                                         .key = &call->key,
                                         .streams = true,
                                         .prefills = true,
                                         .output_tokens_max = ROUTE_UNKNOWN};
    enum route_decision decision = route_submit(replica->route, &call->route, now_us);
    if (decision != ROUTE_SENT)
        return decision == ROUTE_HELD ? BALANCER_HELD : BALANCER_REFUSED;
    note_sent(routers, call);
    return BALANCER_SENT;
}

/* The workers take turns, so that their reports do not all come at once. */
static void scrape(struct routers *routers, int64_t now_us)
{
    const struct fleet *fleet = routers->setup.fleet;
    uint32_t worker = routers->scrapes++ % fleet->workers;
    const struct engine_stats *stats = &routers->setup.workers[worker].published;
    struct route_report report = {stats->waiting, stats->running, fleet->kv_cache_tokens,
                                  fleet->events ? fleet->host_cache_tokens : ROUTE_UNKNOWN,
                                  stats->kv_usage};
    for (uint32_t i = 0; i < fleet->routers; i++)
        route_worker_report(routers->replicas[i].route, worker, &report, now_us);
    routers->scrape_at_us = (int64_t)routers->scrapes * SCRAPE_US / fleet->workers;
}

static void share_load(struct routers *routers, uint32_t worker, int64_t now_us)
{
    struct replica *replicas = routers->replicas, *end = replicas + routers->setup.fleet->routers;
    for (struct replica *replica = replicas; replica < end; replica++) {
        struct route_load sum = {0};
        for (const struct replica *other = replicas; other < end; other++) {
            if (other == replica)
                continue;
            sum.in_flight += other->published[worker].in_flight;
            sum.backlog_us += other->published[worker].backlog_us;
            sum.active_tokens += other->published[worker].active_tokens;
            sum.new_conversations += other->published[worker].new_conversations;
        }
        route_remote_load(replica->route, worker, &sum, now_us);
    }
    for (struct replica *replica = replicas; replica < end; replica++) {
        struct route_worker_view view;
        route_worker_view(replica->route, worker, now_us, &view);
        replica->published[worker] = view.load;
    }
}

static void share(struct routers *routers, int64_t now_us)
{
    const struct fleet *fleet = routers->setup.fleet;
    while (routers->delivered_count < routers->published_count) {
        const struct sent *sent = &routers->sent[routers->delivered_count++];
        if (prompt_build_key(routers->setup.workload, sent->request, &routers->key))
            continue;
        for (uint32_t i = 0; i < fleet->routers; i++)
            if (i != sent->router)
                route_remote_sent(routers->replicas[i].route, sent->worker, routers->key.blocks,
                                  routers->key.count);
    }
    routers->published_count = routers->sent_count;
    for (uint32_t worker = 0; worker < fleet->workers; worker++)
        share_load(routers, worker, now_us);
    routers->share_at_us = now_us + SHARE_US;
}

static struct sim_call *next(struct balancer *balancer, int64_t now_us)
{
    struct routers *routers = routers_of(balancer);
    while (routers->scrape_at_us <= now_us)
        scrape(routers, now_us);
    if (routers->share_at_us <= now_us)
        share(routers, now_us);

    balancer->wake_us = MIN(routers->scrape_at_us, routers->share_at_us);
    for (uint32_t i = 0; i < routers->setup.fleet->routers; i++) {
        struct route_request *request = route_next(routers->replicas[i].route, now_us);
        if (request) {
            struct sim_call *call = CONTAINER_OF(request, struct sim_call, route);
            note_sent(routers, call);
            return call;
        }
        balancer->wake_us = MIN(balancer->wake_us, route_wake_us(routers->replicas[i].route));
    }
    return NULL;
}

static void first_token(struct balancer *balancer, struct sim_call *call, int64_t now_us)
{
    route_first_token(routers_of(balancer)->replicas[call->router].route, &call->route, now_us);
}

static void finish(struct balancer *balancer, struct sim_call *call, int64_t now_us)
{
    const struct sample *sample = call->sample;
    struct route_result result = {ROUTE_SERVED, sample->prompt_tokens, sample->cached_tokens,
                                  sample->output_tokens};
    route_finish(routers_of(balancer)->replicas[call->router].route, &call->route, &result, now_us);
}

static void block(struct balancer *balancer, uint32_t worker, uint64_t hash, enum engine_tier tier)
{
    struct routers *routers = routers_of(balancer);
    enum route_tier route_tier = tier == ENGINE_TIER_DEVICE ? ROUTE_TIER_DEVICE
                                 : tier == ENGINE_TIER_HOST ? ROUTE_TIER_HOST
                                                            : ROUTE_TIER_NONE;
    for (uint32_t i = 0; i < routers->setup.fleet->routers; i++)
        route_worker_blocks(routers->replicas[i].route, worker, route_tier, &hash, 1);
}

static void routers_free(struct balancer *balancer)
{
    struct routers *routers = routers_of(balancer);
    for (uint32_t i = 0; i < routers->setup.fleet->routers; i++) {
        route_free(routers->replicas[i].route);
        free(routers->replicas[i].published);
    }
    key_free(&routers->key);
    free(routers->sent);
    free(routers);
}

static bool start_replica(struct replica *replica, const struct balancer_setup *setup,
                          enum route_policy policy)
{
    const struct fleet *fleet = setup->fleet;
    replica->published = calloc(fleet->workers, sizeof *replica->published);
    replica->route = route_new(&(struct route_config){policy, fleet_index_bytes(fleet), HELD_MAX});
    replica->group = replica->route ? route_group_new(replica->route) : NULL;
    if (!replica->published || !replica->group)
        return false;
    uint64_t identities = setup->seed;
    for (uint32_t i = 0; i < fleet->workers; i++) {
        uint32_t worker = route_worker_add(replica->route, random_next(&identities));
        route_group_set(replica->route, replica->group, worker, true);
        route_worker_set_up(replica->route, worker, true);
        route_worker_set_exact(replica->route, worker, fleet->events);
    }
    return true;
}

struct balancer *routers_new(const struct balancer_setup *setup, enum route_policy policy)
{
    const struct fleet *fleet = setup->fleet;
    struct routers *routers = calloc(1, sizeof *routers + fleet->routers * sizeof(struct replica));
    if (!routers)
        return NULL;
    routers->balancer = (struct balancer){
        submit, next, first_token, finish, fleet->events ? block : NULL, routers_free, 0};
    routers->setup = *setup;
    routers->random = setup->seed;
    routers->share_at_us = fleet->routers > 1 ? 0 : INT64_MAX;
    routers->sent = calloc(setup->workload->request_count + 1, sizeof *routers->sent);
    bool started = routers->sent;
    for (uint32_t i = 0; started && i < fleet->routers; i++)
        started = start_replica(&routers->replicas[i], setup, policy);
    if (started)
        return &routers->balancer;
    routers_free(&routers->balancer);
    return NULL;
}
