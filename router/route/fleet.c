#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/resident.h"
#include "router/route/state.h"

static_assert((int)ROUTE_WORKERS_MAX <= (int)INDEX_WORKERS_MAX, "the index must name every worker");

/* Counts of new conversations are halved when the workers have this many each. */
enum { CONVERSATIONS_REMEMBERED = 64 };

const char *const route_policy_names[] = {"cache-aware", "round-robin", "least-load", nullptr};

struct route *route_new(const struct route_config *config)
{
    struct route *route = resident_alloc(sizeof *route);
    if (!route)
        return nullptr;
    route->config = *config;
    route->rounds = 1;
    cost_init(&route->cost);
    list_init(&route->groups);
    list_init(&route->released);
    route->index = index_new(config->index_bytes);
    if (!route->index || doors_init(&route->doors)) {
        route_free(route);
        return nullptr;
    }
    return route;
}

static void group_destroy(struct route_group *group)
{
    list_remove(&group->link);
    ring_free(&group->ring);
    queue_free(&group->queue);
    free(group);
}

void route_free(struct route *route)
{
    if (!route)
        return;
    LIST_EACH (link, &route->groups)
        group_destroy(CONTAINER_OF(link, struct route_group, link));
    for (uint32_t worker = 0; worker < route->worker_limit; worker++)
        parking_free(route, worker);
    doors_free(&route->doors);
    for (uint32_t worker = 0; worker < route->worker_limit; worker++)
        slots_free(route->slots[worker]);
    index_free(route->index);
    free(route);
}

void fleet_refresh(struct route *route, uint32_t worker, int64_t now_us)
{
    bool was_open = doors_is_open(&route->doors, worker);
    if (doors_set(&route->doors, worker, worker_opens_at_us(&route->workers[worker]), now_us))
        parking_call_first(route, worker, now_us);
    route->changed |= was_open || doors_is_open(&route->doors, worker);
}

/* ---- Groups ---- */

struct route_group *route_group_new(struct route *route)
{
    struct route_group *group = calloc(1, sizeof *group);
    if (!group)
        return nullptr;
    group->usual_work = COST_CHUNK_TOKENS;
    group->measured_weight = KEY_BLOCK_BYTES;
    group->measured_tokens = group->measured_weight / KEY_TOKEN_WEIGHT;
    list_append(&route->groups, &group->link);
    return group;
}

void fleet_reap_group(struct route_group *group)
{
    if (group->retired && !group->requests)
        group_destroy(group);
}

void route_group_free(struct route_group *group)
{
    group->retired = true;
    fleet_reap_group(group);
}

/* Brings the group's total up to date, and returns the part that this router sent. */
static double recount_conversations(struct route *route, struct route_group *group)
{
    double own = 0, remote = 0;
    for (uint32_t i = 0; i < group->serving_count; i++) {
        own += route->workers[group->serving[i]].new_conversations;
        remote += route->workers[group->serving[i]].remote.new_conversations;
    }
    group->new_conversations = own + remote;
    group->routers = 1 + remote / (own + group->serving_count + 1);
    group->conversations_since_count = 0;
    return own;
}

void fleet_count_conversation(struct route *route, struct route_group *group, uint32_t worker)
{
    route->workers[worker].new_conversations++;
    group->new_conversations++;
    /* A large fleet is counted less often, so that each conversation pays for a few workers. */
    if (++group->conversations_since_count * 4 < group->serving_count)
        return;
    if (recount_conversations(route, group) < CONVERSATIONS_REMEMBERED * group->serving_count)
        return;
    for (uint32_t i = 0; i < group->serving_count; i++)
        route->workers[group->serving[i]].new_conversations /= 2;
    recount_conversations(route, group);
}

static void start_serving(struct route *route, struct route_group *group, uint32_t number)
{
    struct worker *worker = &route->workers[number];
    if (ring_add(&group->ring, number, worker->identity)) {
        log_error("out of memory: a worker is left out of its group");
        return;
    }
    /* A newcomer is owed its share from now on, not all that it has missed. */
    double mean = recount_conversations(route, group) / MAX(group->serving_count, 1);
    worker->new_conversations = MAX(worker->new_conversations, mean);
    if (!worker->used) {
        bool others_queue = false;
        for (uint32_t i = 0; i < group->serving_count; i++)
            others_queue |= route->workers[group->serving[i]].gate.queues;
        worker_start_cold(worker, mean > 0, others_queue);
    }
    group->serving[group->serving_count++] = number;
    group->serves[number / 64] |= UINT64_C(1) << (number % 64);
}

static void update_serving(struct route *route, struct route_group *group, uint32_t number)
{
    uint32_t position = 0;
    while (position < group->serving_count && group->serving[position] != number)
        position++;
    bool serves = group->members[number] && route->workers[number].up;
    if (serves == (position < group->serving_count))
        return;
    if (serves) {
        start_serving(route, group, number);
    } else {
        ring_remove(&group->ring, number);
        parking_call_all(route, number);
        group->serves[number / 64] &= ~(UINT64_C(1) << (number % 64));
        group->serving[position] = group->serving[--group->serving_count];
    }
    recount_conversations(route, group);
    route->changed = true;
}

void route_group_set(struct route *route, struct route_group *group, uint32_t worker, bool member)
{
    group->member_count += (uint32_t)member - group->members[worker];
    group->members[worker] = member;
    update_serving(route, group, worker);
}

/* ---- Workers ---- */

uint32_t route_worker_add(struct route *route, uint64_t identity)
{
    for (uint32_t number = 0; number < ROUTE_WORKERS_MAX; number++) {
        struct worker *worker = &route->workers[number];
        if (worker->added || worker->in_flight)
            continue;
        worker_init(worker, identity, &route->cost);
        worker->engine = number;
        doors_set(&route->doors, number, 0, 0);
        route->worker_limit = MAX(route->worker_limit, number + 1);
        route_worker_set_exact(route, number, false);
        route_worker_forget(route, number);
        return number;
    }
    return ROUTE_NO_WORKER;
}

void route_worker_set_engine(struct route *route, uint32_t worker, uint32_t engine)
{
    route->workers[worker].engine = engine;
}

void route_worker_set_slots(struct route *route, uint32_t worker, uint32_t count)
{
    count = count <= SLOTS_MAX ? count : 0;
    if (count == slots_count(route->slots[worker]))
        return;
    slots_free(route->slots[worker]);
    route->slots[worker] = count ? slots_new(count) : nullptr;
    /* The calls in flight were numbered by the old ones. */
    LIST_EACH (link, &route->workers[worker].flights)
        CONTAINER_OF(link, struct ticket, flight)->slots_call = 0;
}

void route_worker_remove(struct route *route, uint32_t worker)
{
    LIST_EACH (link, &route->groups)
        route_group_set(route, CONTAINER_OF(link, struct route_group, link), worker, false);
    route_worker_forget(route, worker);
    route_worker_set_slots(route, worker, 0);
    route->workers[worker].added = false;
}

void route_worker_set_up(struct route *route, uint32_t worker, bool up)
{
    if (route->workers[worker].up == up)
        return;
    route->workers[worker].up = up;
    atomic_fetch_add_explicit(&route->losses[worker], !up, memory_order_relaxed);
    LIST_EACH (link, &route->groups)
        update_serving(route, CONTAINER_OF(link, struct route_group, link), worker);
}

static void tell_index_capacity(struct route *route, uint32_t number)
{
    const struct worker *worker = &route->workers[number];
    const struct route_report *report = &worker->report;
    atomic_store_explicit(&route->capacity_tokens[number], MAX(report->kv_capacity_tokens, 0),
                          memory_order_relaxed);
    if (report->kv_capacity_tokens > 0)
        index_set_capacity(route->index, number,
                           (double)report->kv_capacity_tokens * KEY_TOKEN_WEIGHT,
                           (double)MAX(report->host_capacity_tokens, 0) * KEY_TOKEN_WEIGHT);
}

void route_worker_forget(struct route *route, uint32_t worker)
{
    route->workers[worker].incarnation++;
    route->workers[worker].used = false;
    atomic_fetch_add_explicit(&route->losses[worker], 1, memory_order_relaxed);
    index_reset(route->index, worker);
    if (route->slots[worker])
        slots_reset(route->slots[worker]);
    tell_index_capacity(route, worker);
}

uint32_t route_worker_losses(const struct route *route, uint32_t worker)
{
    return atomic_load_explicit(&route->losses[worker], memory_order_relaxed);
}

int64_t route_worker_capacity_tokens(const struct route *route, uint32_t worker)
{
    return atomic_load_explicit(&route->capacity_tokens[worker], memory_order_relaxed);
}

void route_worker_report(struct route *route, uint32_t worker, const struct route_report *report,
                         int64_t now_us)
{
    worker_report(&route->workers[worker], report, now_us);
    tell_index_capacity(route, worker);
    fleet_refresh(route, worker, now_us);
}

void route_worker_set_exact(struct route *route, uint32_t worker, bool exact)
{
    if (exact)
        route_worker_forget(route, worker);
    index_set_exact(route->index, worker, exact);
}

void route_worker_blocks(struct route *route, uint32_t worker, enum route_tier tier,
                         const uint64_t *hashes, size_t count)
{
    static const enum index_place places[] = {
        [ROUTE_TIER_NONE] = INDEX_NOWHERE,
        [ROUTE_TIER_HOST] = INDEX_HOST,
        [ROUTE_TIER_DEVICE] = INDEX_DEVICE,
    };
    for (size_t i = 0; i < count; i++)
        index_place(route->index, worker, hashes[i], places[tier]);
}

void route_worker_view(struct route *route, uint32_t number, int64_t now_us,
                       struct route_worker_view *view)
{
    struct worker *worker = &route->workers[number];
    backlog_advance(&worker->backlog, worker->cost, now_us);
    double held_rank = schedule_best_rank(route, number);
    *view = (struct route_worker_view){
        .load = {worker->in_flight, (int64_t)backlog_us(&worker->backlog, worker->cost, now_us),
                 worker->pinned_tokens, worker->new_conversations, isfinite(held_rank),
                 isfinite(held_rank) ? held_rank : 0},
        .remote = worker->remote,
        .report = worker->report,
        .indexed_tokens = index_weight(route->index, number) / KEY_TOKEN_WEIGHT,
        .queues = worker->gate.queues,
    };
}

/* ---- Other routers ---- */

void route_load_add(struct route_load *sum, const struct route_load *load)
{
    sum->in_flight += load->in_flight;
    sum->backlog_us += load->backlog_us;
    sum->active_tokens += load->active_tokens;
    sum->new_conversations += load->new_conversations;
    if (load->holds && (!sum->holds || load->held_rank < sum->held_rank))
        sum->held_rank = load->held_rank;
    sum->holds |= load->holds;
}

void route_remote_load(struct route *route, uint32_t worker, const struct route_load *load,
                       int64_t now_us)
{
    route->workers[worker].remote = *load;
    route->workers[worker].remote_at_us = now_us;
    fleet_refresh(route, worker, now_us);
}

void route_remote_sent(struct route *route, uint32_t worker, const struct key_block *blocks,
                       size_t count)
{
    const struct key key = {.blocks = (struct key_block *)blocks, .count = count};
    uint32_t matched = index_match(route->index, worker, &key, 0).blocks;
    LIST_EACH (link, &route->groups) {
        struct route_group *group = CONTAINER_OF(link, struct route_group, link);
        if (group->members[worker])
            hot_observe(&group->hot, &key, matched);
    }
    const struct index_scale scale = {&route->ruler, route->workers[worker].tokens_per_weight};
    index_write(route->index, worker, &key, &scale, 0);
    if (route->slots[worker])
        slots_begin(route->slots[worker], &key, &scale, false);
}

void route_remote_refused(struct route *route, uint32_t worker, const struct key_block *blocks,
                          size_t count, size_t kept)
{
    const struct key key = {.blocks = (struct key_block *)blocks, .count = count};
    const struct index_scale scale = {&route->ruler, route->workers[worker].tokens_per_weight};
    index_retract(route->index, worker, &key, &scale, kept);
}
