#include "tests/router/route/rig.h"

#include <stdlib.h>

#include "common/random.h"
#include "tests/support/unit.h"

enum {
    CACHE_SLOTS = 1 << 20,
    SHARE_TICKS = 4,
    REPORT_TICKS = 10,
    DRAIN_TICKS_MAX = 200000,
};

void key_append(struct key *key, uint64_t text, uint32_t tokens, bool reply)
{
    uint32_t end = key->weight + tokens * KEY_TOKEN_WEIGHT;
    key->capacity = key->count + (end - key->weight) / KEY_BLOCK_BYTES + 1;
    struct key_block *blocks = reallocarray(key->blocks, key->capacity, sizeof *blocks);
    CHECK(blocks, "out of memory");
    key->blocks = blocks;
    uint64_t hash = key->count ? blocks[key->count - 1].hash : key->scope;
    while (key->weight < end) {
        uint32_t size = MIN(end - key->weight, KEY_BLOCK_BYTES);
        uint64_t state = hash + text * 1000003 + size;
        hash = random_next(&state);
        key->weight += size;
        blocks[key->count++] = (struct key_block){.hash = hash, .end = key->weight, .reply = reply};
    }
}

struct key key_of(uint64_t text, uint32_t tokens)
{
    struct key key = {};
    key_append(&key, text, tokens, false);
    return key;
}

struct key key_copy(const struct key *key)
{
    struct key copy = *key;
    copy.capacity = key->count + 1;
    copy.blocks = calloc(copy.capacity, sizeof *copy.blocks);
    CHECK(copy.blocks, "out of memory");
    for (size_t i = 0; i < key->count; i++)
        copy.blocks[i] = key->blocks[i];
    return copy;
}

void rig_join(struct rig *rig, uint32_t router, uint32_t engine)
{
    uint32_t number = rig->numbers[router][engine] = route_worker_add(rig->routes[router], engine);
    route_group_set(rig->routes[router], rig->groups[router], number, true);
    route_worker_set_up(rig->routes[router], number, true);
}

uint32_t rig_add_router(struct rig *rig, enum route_policy policy, size_t held_max)
{
    uint32_t router = rig->routers++;
    rig->routes[router] = route_new(&(struct route_config){policy, 4 * MIB, held_max});
    rig->groups[router] = route_group_new(rig->routes[router]);
    for (uint32_t i = 0; i < rig->workers; i++)
        rig_join(rig, router, router % 2 ? rig->workers - 1 - i : (i + router) % rig->workers);
    return router;
}

struct rig *rig_new(uint32_t routers, uint32_t workers, enum route_policy policy, size_t held_max)
{
    struct rig *rig = calloc(1, sizeof *rig);
    CHECK(rig, "out of memory");
    rig->cached = calloc(CACHE_SLOTS, sizeof *rig->cached);
    rig->tick_us = 5 * MILLISECOND_US;
    rig->workers = workers;
    rig->streams = true;
    for (uint32_t i = 0; i < RIG_WORKERS_MAX; i++)
        rig->engines[i] = (struct stand_in){20, 5000, 200000, .reports = true};
    while (rig->routers < routers)
        rig_add_router(rig, policy, held_max);
    return rig;
}

void rig_free(struct rig *rig)
{
    for (uint32_t i = 0; i < rig->routers; i++)
        route_free(rig->routes[i]);
    for (size_t i = 0; i < rig->call_count; i++)
        key_free(&rig->calls[i].key);
    free(rig->cached);
    free(rig);
}

/* Caches the block, and tells whether it was there. */
static bool use_block(struct rig *rig, uint32_t engine, uint64_t hash)
{
    hash += engine + RIG_WORKERS_MAX * rig->engines[engine].generation;
    size_t slot = hash % CACHE_SLOTS;
    while (rig->cached[slot] && rig->cached[slot] != hash)
        slot = (slot + 1) % CACHE_SLOTS;
    bool found = rig->cached[slot];
    rig->cached[slot] = hash;
    return found;
}

static void start(struct rig *rig, struct call *call)
{
    call->state = CALL_SENT;
    call->engine = 0;
    while (rig->numbers[call->router][call->engine] != call->request.worker)
        call->engine++;
    struct stand_in *engine = &rig->engines[call->engine];
    call->sent_us = call->first_token_us = call->done_us = rig->now_us;
    if (engine->fails)
        return;

    for (size_t i = 0; i < call->key.count; i++)
        if (use_block(rig, call->engine, call->key.blocks[i].hash))
            call->cached_tokens = call->key.blocks[i].end / KEY_TOKEN_WEIGHT;
    int64_t fresh_tokens = call->key.weight / KEY_TOKEN_WEIGHT - call->cached_tokens;
    call->sent_us = MAX(engine->free_at_us, rig->now_us);
    engine->free_at_us = call->sent_us + (int64_t)((double)fresh_tokens * engine->token_us);
    call->first_token_us = engine->free_at_us + engine->delay_us;
    call->done_us = call->first_token_us + engine->decode_us;
}

static void finish(struct rig *rig, struct call *call, enum route_outcome outcome)
{
    struct route_result result = {outcome, call->key.weight / KEY_TOKEN_WEIGHT, call->cached_tokens,
                                  10};
    route_finish(rig->routes[call->router], &call->request, &result, rig->now_us);
    call->state = CALL_DONE;
}

static void collect(struct rig *rig, uint32_t router)
{
    for (struct route_request *request; (request = route_next(rig->routes[router], rig->now_us));) {
        struct call *call = CONTAINER_OF(request, struct call, request);
        CHECK(call->state == CALL_HELD, "a call was released twice");
        if (request->worker == ROUTE_NO_WORKER) {
            call->decision = ROUTE_UNSERVED;
            finish(rig, call, ROUTE_CANCELLED);
        } else {
            start(rig, call);
        }
    }
}

struct call *rig_submit(struct rig *rig, uint32_t router, const struct key *key)
{
    CHECK(rig->call_count < RIG_CALLS_MAX, "too many calls");
    struct call *call = &rig->calls[rig->call_count++];
    *call = (struct call){.key = key_copy(key), .router = router, .submitted_us = rig->now_us};
    call->request = (struct route_request){.group = rig->groups[router],
                                           .key = &call->key,
                                           .streams = rig->streams,
                                           .prefills = true,
                                           .tenant = rig->tenant,
                                           .priority = rig->priority};
    call->decision = route_submit(rig->routes[router], &call->request, rig->now_us);
    call->state = call->decision == ROUTE_HELD ? CALL_HELD : CALL_DONE;
    if (call->decision == ROUTE_SENT)
        start(rig, call);
    collect(rig, router);
    return call;
}

struct call *rig_submit_cold(struct rig *rig, uint32_t tokens)
{
    struct key key = key_of(UINT32_MAX + rig->call_count, tokens);
    struct call *call = rig_submit(rig, rig->call_count % rig->routers, &key);
    key_free(&key);
    return call;
}

void rig_cancel(struct rig *rig, struct call *call)
{
    finish(rig, call, ROUTE_CANCELLED);
    collect(rig, call->router);
}

struct route_worker_view rig_view(struct rig *rig, uint32_t router, uint32_t engine)
{
    struct route_worker_view view;
    route_worker_view(rig->routes[router], rig->numbers[router][engine], rig->now_us, &view);
    return view;
}

static void report(struct rig *rig, uint32_t engine)
{
    struct route_report report = {0, 0, ROUTE_UNKNOWN, ROUTE_UNKNOWN, ROUTE_UNKNOWN};
    for (struct call *call = rig->calls + rig->first_open; call < rig->calls + rig->call_count;
         call++)
        if (call->state == CALL_SENT && call->engine == engine)
            ++*(call->sent_us > rig->now_us ? &report.waiting : &report.running);
    for (uint32_t router = 0; router < rig->routers; router++)
        route_worker_report(rig->routes[router], rig->numbers[router][engine], &report,
                            rig->now_us);
}

static void share_load(struct rig *rig, uint32_t router, uint32_t engine)
{
    struct route_load sum = {};
    for (uint32_t other = 0; other < rig->routers; other++) {
        if (other == router)
            continue;
        struct route_load load = rig_view(rig, other, engine).load;
        route_load_add(&sum, &load);
    }
    route_remote_load(rig->routes[router], rig->numbers[router][engine], &sum, rig->now_us);
}

static void share_prompt(struct rig *rig, struct call *call)
{
    call->shared = true;
    for (uint32_t router = 0; router < rig->routers; router++)
        if (router != call->router)
            route_remote_sent(rig->routes[router], rig->numbers[router][call->engine],
                              call->key.blocks, call->key.count);
}

static void tick(struct rig *rig)
{
    rig->now_us += rig->tick_us;
    int64_t ticks = rig->now_us / rig->tick_us;
    bool shares = rig->routers > 1 && ticks % SHARE_TICKS == 0;
    for (struct call *call = rig->calls + rig->first_open; call < rig->calls + rig->call_count;
         call++) {
        if (call->state != CALL_SENT)
            continue;
        bool fails = rig->engines[call->engine].fails;
        if (shares && !call->shared)
            share_prompt(rig, call);
        if (call->first_token_us <= rig->now_us && !fails)
            route_first_token(rig->routes[call->router], &call->request, rig->now_us);
        if (call->done_us <= rig->now_us)
            finish(rig, call, fails ? ROUTE_REFUSED : ROUTE_SERVED);
    }
    for (uint32_t engine = 0; engine < rig->workers; engine++) {
        if (rig->engines[engine].reports && ticks % REPORT_TICKS == 0)
            report(rig, engine);
        for (uint32_t router = 0; shares && router < rig->routers; router++)
            share_load(rig, router, engine);
    }
    for (uint32_t router = 0; router < rig->routers; router++)
        collect(rig, router);
    while (rig->first_open < rig->call_count && rig->calls[rig->first_open].state == CALL_DONE)
        rig->first_open++;
}

void rig_run(struct rig *rig, int64_t duration_us)
{
    for (int64_t end_us = rig->now_us + duration_us; rig->now_us < end_us;)
        tick(rig);
}

void rig_drain(struct rig *rig)
{
    for (int ticks = 0; rig->first_open < rig->call_count; ticks++) {
        CHECK(ticks < DRAIN_TICKS_MAX, "call %zu never finished", rig->first_open);
        tick(rig);
    }
}

struct call *rig_serve(struct rig *rig, uint32_t router, const struct key *key)
{
    struct call *call = rig_submit(rig, router, key);
    rig_drain(rig);
    return call;
}
