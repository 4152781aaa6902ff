#include "bench/routers.h"

#include <stdlib.h>

#include "bench/prompt.h"
#include "common/random.h"

enum { HELD_MAX = 10000 };

constexpr int64_t SCRAPE_US = 50 * MILLISECOND_US;
/* As in router/upstream/sharing.c: a router publishes at each of its ticks, and at once when it
 * sends a prompt after a tick without one. */
constexpr int64_t SHARE_US = 10 * MILLISECOND_US;
/* What is published at once still takes this long through Redis. */
constexpr int64_t TRANSIT_US = MILLISECOND_US;

struct replica {
    struct route *route;
    struct route_group *group;
    struct route_load *published; /* for each worker */
    int64_t tick_us, urgent_us, published_us;
    bool quiet;         /* its last update had no prompt */
    bool has_prompts;   /* that it has not published */
    size_t unpublished; /* where those may begin in the log */
};

struct sent {
    uint32_t router, worker, request;
};

struct routers {
    struct balancer balancer;
    struct balancer_setup setup;
    uint64_t random;
    uint64_t scrapes;
    int64_t scrape_at_us;

    struct sent *sent; /* a log of all */
    size_t sent_count;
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
    routers->replicas[call->router].has_prompts = true;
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

static void publish_load(struct routers *routers, struct replica *from, uint32_t worker,
                         int64_t now_us)
{
    struct replica *replicas = routers->replicas, *end = replicas + routers->setup.fleet->routers;
    struct route_worker_view view;
    route_worker_view(from->route, worker, now_us, &view);
    from->published[worker] = view.load;
    for (struct replica *to = replicas; to < end; to++) {
        if (to == from)
            continue;
        struct route_load sum = {};
        for (const struct replica *other = replicas; other < end; other++) {
            struct route_load load = other->published[worker];
            load.backlog_us = MAX(load.backlog_us - (now_us - other->published_us), 0);
            if (other != to)
                route_load_add(&sum, &load);
        }
        route_remote_load(to->route, worker, &sum, now_us);
    }
}

static void publish(struct routers *routers, uint32_t router, int64_t now_us)
{
    const struct fleet *fleet = routers->setup.fleet;
    struct replica *replica = &routers->replicas[router];
    while (replica->unpublished < routers->sent_count) {
        const struct sent *sent = &routers->sent[replica->unpublished++];
        if (sent->router != router ||
            prompt_build_key(routers->setup.workload, sent->request, &routers->key))
            continue;
        for (uint32_t i = 0; i < fleet->routers; i++)
            if (i != router)
                route_remote_sent(routers->replicas[i].route, sent->worker, routers->key.blocks,
                                  routers->key.count);
    }
    replica->quiet = !replica->has_prompts;
    replica->has_prompts = false;
    replica->published_us = now_us;
    for (uint32_t worker = 0; worker < fleet->workers; worker++)
        publish_load(routers, replica, worker, now_us);
}

/* Returns when the router must next be asked. */
static int64_t share(struct routers *routers, uint32_t router, int64_t now_us)
{
    struct replica *replica = &routers->replicas[router];
    if (replica->quiet && replica->has_prompts)
        replica->urgent_us = MIN(replica->urgent_us, now_us + TRANSIT_US);
    if (MIN(replica->tick_us, replica->urgent_us) <= now_us) {
        publish(routers, router, now_us);
        replica->urgent_us = INT64_MAX;
        replica->tick_us += replica->tick_us <= now_us ? SHARE_US : 0;
        return now_us;
    }
    return MIN(replica->tick_us, replica->urgent_us);
}

static struct sim_call *next(struct balancer *balancer, int64_t now_us)
{
    struct routers *routers = routers_of(balancer);
    uint32_t count = routers->setup.fleet->routers;
    while (routers->scrape_at_us <= now_us)
        scrape(routers, now_us);

    balancer->wake_us = routers->scrape_at_us;
    for (uint32_t i = 0; i < count; i++) {
        struct route_request *request = route_next(routers->replicas[i].route, now_us);
        if (request) {
            struct sim_call *call = CONTAINER_OF(request, struct sim_call, route);
            note_sent(routers, call);
            return call;
        }
        balancer->wake_us = MIN(balancer->wake_us, route_wake_us(routers->replicas[i].route));
    }
    for (uint32_t i = 0; count > 1 && i < count; i++) {
        int64_t at_us = share(routers, i, now_us);
        balancer->wake_us = MIN(balancer->wake_us, at_us);
    }
    return nullptr;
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
    replica->group = replica->route ? route_group_new(replica->route) : nullptr;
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
        return nullptr;
    routers->balancer = (struct balancer){
        submit, next, first_token, finish, fleet->events ? block : nullptr, routers_free, 0};
    routers->setup = *setup;
    routers->random = setup->seed;
    routers->sent = calloc(setup->workload->request_count + 1, sizeof *routers->sent);
    bool started = routers->sent;
    for (uint32_t i = 0; started && i < fleet->routers; i++) {
        routers->replicas[i].tick_us = SHARE_US * i / fleet->routers;
        routers->replicas[i].urgent_us = INT64_MAX;
        started = start_replica(&routers->replicas[i], setup, policy);
    }
    if (started)
        return &routers->balancer;
    routers_free(&routers->balancer);
    return nullptr;
}
