#include "router/upstream/sharing.h"

#include <stdlib.h>

#include "cluster/affinity.h"
#include "cluster/leases.h"
#include "common/clock.h"

enum { TICK_MS = 10, OUTBOX_BYTES_MAX = 8 * 1024 * 1024 };
enum { OWN_RESPONSES_MAX = 65536, RETOLD_PER_TICK = 256 };
constexpr int64_t IDLE_UPDATE_US = LEASE_US / 4;

/* What the lanes have sent since the last update. */
struct outbox {
    struct buf holdings; /* of struct holding, whose `blocks` are set when it is published */
    struct buf blocks;
};

struct sharing {
    struct fleet *fleet;
    struct affinity affinity;
    struct leases leases;
    uv_timer_t tick;
    int64_t published_us;
    bool was_busy;
    struct shared_load loads[ROUTE_WORKERS_MAX];
    struct route_load sums[ROUTE_WORKERS_MAX];
    struct outbox spare;
    /* A ring of the responses that this router relayed. Prompts are only hints, but a response
     * that no other router has heard of is lost to them, so these are told again after an outage.
     */
    struct holding own[OWN_RESPONSES_MAX];
    uint64_t own_count, retell_from, retell_to;

    pthread_mutex_t lock;
    struct outbox outbox; /* under `lock` */
    bool is_quiet; /* under `lock`: the last tick had no prompts, so the next leaves at once */
    uv_async_t wake;
};

static void post(struct sharing *sharing, struct holding holding)
{
    pthread_mutex_lock(&sharing->lock);
    if (sharing->outbox.blocks.len < OUTBOX_BYTES_MAX) {
        buf_append(&sharing->outbox.holdings, &holding, sizeof holding);
        buf_append(&sharing->outbox.blocks, holding.blocks, holding.count * sizeof *holding.blocks);
    }
    bool wakes = sharing->is_quiet;
    sharing->is_quiet = false;
    pthread_mutex_unlock(&sharing->lock);
    if (wakes)
        uv_async_send(&sharing->wake);
}

void sharing_sent(struct sharing *sharing, const struct upstream *worker, const struct key *key)
{
    if (sharing && key->count)
        post(sharing, (struct holding){worker->identity, key->blocks, .count = key->count});
}

void sharing_refused(struct sharing *sharing, const struct upstream *worker,
                     const struct route_request *request)
{
    const struct key *key = request->key;
    size_t refused = key->count - route_blocks_held_before(request);
    if (sharing && refused)
        post(sharing,
             (struct holding){worker->identity, key->blocks, key->count, .refused = refused});
}

void sharing_stored(struct sharing *sharing, const struct response_owner *owner)
{
    if (sharing)
        post(sharing,
             (struct holding){owner->worker, .response = owner->id, .tenant = owner->tenant});
}

static void retell_responses(struct sharing *sharing)
{
    for (int i = 0; i < RETOLD_PER_TICK && sharing->retell_from < sharing->retell_to; i++) {
        buf_append(&sharing->spare.holdings,
                   &sharing->own[--sharing->retell_to % OWN_RESPONSES_MAX], sizeof *sharing->own);
    }
}

/* Returns how many holdings are now in `spare`. */
static size_t take_outbox(struct sharing *sharing)
{
    struct outbox *taken = &sharing->spare, emptied = *taken;
    buf_clear(&emptied.holdings);
    buf_clear(&emptied.blocks);
    pthread_mutex_lock(&sharing->lock);
    *taken = sharing->outbox;
    sharing->outbox = emptied;
    sharing->is_quiet = !taken->holdings.len;
    pthread_mutex_unlock(&sharing->lock);

    size_t new_count = taken->holdings.len / sizeof(struct holding);
    retell_responses(sharing);

    struct holding *holdings = (struct holding *)taken->holdings.data;
    for (size_t i = 0; i < new_count; i++)
        if (holdings[i].response)
            sharing->own[sharing->own_count++ % OWN_RESPONSES_MAX] = holdings[i];
    size_t count =
        taken->holdings.failed || taken->blocks.failed ? 0 : taken->holdings.len / sizeof *holdings;
    const struct key_block *blocks = (const struct key_block *)taken->blocks.data;
    for (size_t i = 0; i < count && blocks; blocks += holdings[i++].count)
        holdings[i].blocks = blocks;
    return count;
}

/* Returns how many are now in `loads`, and sets `was_busy`. */
static size_t take_loads(struct sharing *sharing)
{
    size_t count = 0;
    sharing->was_busy = false;
    int64_t now_us = fleet_lock(sharing->fleet);
    FLEET_EACH (worker, sharing->fleet) {
        struct route_worker_view view;
        route_worker_view(sharing->fleet->route, worker->number, now_us, &view);
        const struct route_load *load = &view.load;
        sharing->was_busy |= load->in_flight || load->holds;
        if (load->in_flight || load->holds || load->new_conversations > 0)
            sharing->loads[count++] = (struct shared_load){
                worker->identity,        load->in_flight, load->backlog_us, load->active_tokens,
                load->new_conversations, load->holds,     load->held_rank};
    }
    fleet_unlock(sharing->fleet, now_us);
    return count;
}

static void publish(struct sharing *sharing)
{
    int64_t now_us = clock_now_us();
    size_t holding_count = take_outbox(sharing);
    if (!sharing->affinity.up ||
        (!holding_count && !sharing->was_busy && now_us - sharing->published_us < IDLE_UPDATE_US))
        return;
    sharing->published_us = now_us;
    size_t load_count = take_loads(sharing);
    affinity_publish(&sharing->affinity, (struct holding *)sharing->spare.holdings.data,
                     holding_count, sharing->loads, load_count);
}

static void apply_leases(struct sharing *sharing)
{
    struct fleet *fleet = sharing->fleet;
    int64_t now_us = clock_now_us();
    memset(sharing->sums, 0, fleet->worker_end * sizeof *sharing->sums);
    for (size_t i = 0; i < sharing->leases.count; i++) {
        const struct lease *lease = &sharing->leases.items[i];
        const struct shared_load *loads = (const struct shared_load *)lease->loads.data;
        for (size_t j = 0; j < lease->loads.len / sizeof *loads; j++) {
            const struct upstream *worker = fleet_find(fleet, loads[j].worker);
            if (!worker)
                continue;
            int64_t backlog_us = MAX(loads[j].backlog_us - (now_us - lease->renewed_us), 0);
            route_load_add(&sharing->sums[worker->number],
                           &(struct route_load){loads[j].in_flight, backlog_us,
                                                loads[j].active_tokens, loads[j].new_conversations,
                                                loads[j].holds, loads[j].held_rank});
        }
    }
    now_us = fleet_lock(fleet);
    FLEET_EACH (worker, fleet)
        route_remote_load(fleet->route, worker->number, &sharing->sums[worker->number], now_us);
    fleet_unlock(fleet, now_us);
}

static void on_tick(uv_timer_t *tick)
{
    struct sharing *sharing = CONTAINER_OF(tick, struct sharing, tick);
    publish(sharing);
    if (leases_expire(&sharing->leases, clock_now_us()))
        apply_leases(sharing);
}

static void on_wake(uv_async_t *wake)
{
    publish(CONTAINER_OF(wake, struct sharing, wake));
}

static void on_loads(struct records_reader *reader, uint64_t router,
                     const struct shared_load *loads, size_t count)
{
    struct sharing *sharing = CONTAINER_OF(reader, struct sharing, affinity.reader);
    leases_renew(&sharing->leases, router, loads, MIN(count, (size_t)ROUTE_WORKERS_MAX),
                 clock_now_us());
    apply_leases(sharing);
}

static void on_holding(struct records_reader *reader, const struct holding *holding)
{
    struct fleet *fleet = CONTAINER_OF(reader, struct sharing, affinity.reader)->fleet;
    const struct upstream *worker = fleet_find(fleet, holding->worker);
    if (!worker)
        return;
    int64_t now_us = fleet_lock(fleet);
    if (holding->response)
        responses_add(&fleet->responses, &(struct response_owner){
                                             holding->response, holding->worker, holding->tenant});
    else if (holding->refused)
        route_remote_refused(fleet->route, worker->number, holding->blocks, holding->count,
                             holding->count - holding->refused);
    else
        route_remote_sent(fleet->route, worker->number, holding->blocks, holding->count);
    fleet_unlock(fleet, now_us);
}

static void on_up(struct affinity *affinity)
{
    struct sharing *sharing = CONTAINER_OF(affinity, struct sharing, affinity);
    sharing->retell_to = sharing->own_count;
    sharing->retell_from = sharing->own_count - MIN(sharing->own_count, OWN_RESPONSES_MAX);
    FLEET_EACH (worker, sharing->fleet)
        affinity_load_tables(affinity, worker->identity);
}

struct sharing *sharing_start(struct router *router, struct error *error)
{
    struct sharing *sharing = calloc(1, sizeof *sharing);
    if (!sharing) {
        error_set(error, "out of memory");
        return nullptr;
    }
    struct affinity *affinity = &sharing->affinity;
    sharing->fleet = router->fleet;
    sharing->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    affinity->reader = (struct records_reader){.on_holding = on_holding, .on_loads = on_loads};
    affinity->on_up = on_up;
    affinity->server.tls = router->client_tls;
    arc4random_buf(&affinity->reader.own_router, sizeof affinity->reader.own_router);
    if (affinity_start(affinity, &router->loop, router->config.redis,
                       router->config.redis_password_file, error)) {
        error_wrap(error, "--redis");
        sharing_free(sharing);
        return nullptr;
    }
    uv_async_init(&router->loop, &sharing->wake, on_wake);
    uv_timer_init(&router->loop, &sharing->tick);
    uv_timer_start(&sharing->tick, on_tick, TICK_MS, TICK_MS);
    return sharing;
}

void sharing_stop(struct sharing *sharing)
{
    if (!sharing)
        return;
    publish(sharing);
    affinity_stop(&sharing->affinity);
    uv_close((uv_handle_t *)&sharing->tick, nullptr);
    uv_close((uv_handle_t *)&sharing->wake, nullptr);
}

void sharing_free(struct sharing *sharing)
{
    if (!sharing)
        return;
    affinity_free(&sharing->affinity);
    leases_expire(&sharing->leases, INT64_MAX);
    struct buf *buffers[] = {&sharing->outbox.holdings, &sharing->outbox.blocks,
                             &sharing->spare.holdings, &sharing->spare.blocks};
    for (size_t i = 0; i < COUNT(buffers); i++)
        buf_free(buffers[i]);
    free(sharing);
}

bool sharing_is_up(const struct sharing *sharing)
{
    return sharing && sharing->affinity.up;
}

bool sharing_has_loaded(const struct sharing *sharing)
{
    return !sharing || sharing->affinity.loaded;
}

void sharing_forget(struct sharing *sharing, const struct upstream *worker)
{
    if (sharing)
        affinity_drop_tables(&sharing->affinity, worker->identity);
}

void sharing_load(struct sharing *sharing, const struct upstream *worker)
{
    if (sharing)
        affinity_load_tables(&sharing->affinity, worker->identity);
}
