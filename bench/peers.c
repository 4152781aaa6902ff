#include "bench/peers.h"

#include <math.h>
#include <stdlib.h>

#include "cluster/ring.h"
#include "common/random.h"
#include "router/route/cost.h"

/* Dynamo's queue is opt-in and has no default; this did better than 0 or 8,192. */
constexpr int DYNAMO_QUEUE_TOKENS = 2048;

struct standing {
    double requests;       /* in flight */
    double prefill_tokens; /* uncached, sent and not yet answered */
    double active_tokens;  /* held by the requests in flight, counting shared ones once */
    uint32_t *users;       /* of each passage; only Dynamo counts these */

    /* For the call being placed. */
    double matched_share, uncached_tokens;
    double score; /* the lowest wins */
};

struct peers {
    struct balancer balancer;
    struct balancer_setup setup;
    enum peer peer;
    uint64_t random;
    struct index *index;
    struct ring ring;
    struct list queue;
    struct standing *end;
    struct standing workers[];
};

#define EACH_STANDING(worker, peers)                                                               \
    for (struct standing * (worker) = (peers)->workers; (worker) < (peers)->end; (worker)++)

static struct peers *peers_of(struct balancer *balancer)
{
    return CONTAINER_OF(balancer, struct peers, balancer);
}

static uint32_t last_passage(const struct peers *peers, const struct sim_call *call)
{
    return peers->setup.workload->requests[call->sample->request].passage;
}

static double total_requests(struct peers *peers)
{
    double total = 0;
    EACH_STANDING (worker, peers)
        total += worker->requests;
    return total;
}

static struct standing *lowest(struct peers *peers)
{
    struct standing *best = peers->workers;
    uint64_t ties = 0;
    EACH_STANDING (worker, peers) {
        ties = worker->score < best->score ? 0 : ties;
        if (worker->score <= best->score && !random_below(&peers->random, ++ties))
            best = worker;
    }
    return best;
}

/* ---- The rules ---- */

static struct standing *pick_smg(struct peers *peers)
{
    double longest = 0, mean = total_requests(peers) / peers->setup.fleet->workers;
    EACH_STANDING (worker, peers)
        longest = MAX(longest, worker->matched_share);
    EACH_STANDING (worker, peers)
        worker->score = worker->matched_share == longest ? worker->requests : INFINITY;
    struct standing *holder = lowest(peers);
    if (longest > 0.3 && (holder->requests <= 1.5 * mean || holder->requests <= mean + 64))
        return holder;
    EACH_STANDING (worker, peers)
        worker->score = worker->requests;
    return lowest(peers);
}

static struct engine_stats stats_of(const struct peers *peers, const struct standing *worker)
{
    struct engine_stats stats;
    engine_stats(peers->setup.workers[worker - peers->workers].engine, &stats);
    return stats;
}

static struct standing *pick_llmd_chart(struct peers *peers)
{
    double least = INFINITY, most = 0;
    EACH_STANDING (worker, peers) {
        double waiting = stats_of(peers, worker).waiting;
        least = MIN(least, waiting);
        most = MAX(most, waiting);
    }
    EACH_STANDING (worker, peers) {
        struct engine_stats stats = stats_of(peers, worker);
        double queue = most > least ? (most - stats.waiting) / (most - least) : 1;
        worker->score = -(3 * worker->matched_share + 2 * queue + 2 * (1 - stats.kv_usage));
    }
    return lowest(peers);
}

static struct standing *pick_llmd_guides(struct peers *peers)
{
    double least_warm = INFINITY, least_cold = INFINITY;
    EACH_STANDING (worker, peers) {
        double *least = worker->matched_share >= 0.8 ? &least_warm : &least_cold;
        *least = MIN(*least, worker->prefill_tokens);
    }
    bool warm_only = least_warm <= least_cold + 286700;
    EACH_STANDING (worker, peers)
        worker->score = warm_only && worker->matched_share < 0.8
                            ? INFINITY
                            : worker->prefill_tokens + worker->uncached_tokens;
    return lowest(peers);
}

static struct standing *pick_dynamo(struct peers *peers, const struct sim_call *call)
{
    const struct passage *passages = peers->setup.workload->passages;
    EACH_STANDING (worker, peers) {
        uint32_t shared = last_passage(peers, call);
        while (shared != PASSAGE_ROOT && !worker->users[shared])
            shared = passages[shared].parent;
        worker->score = worker->prefill_tokens + worker->uncached_tokens + worker->active_tokens +
                        call->sample->prompt_tokens - passages[shared].end_tokens;
    }
    return lowest(peers);
}

static struct standing *pick_lmetric(struct peers *peers)
{
    EACH_STANDING (worker, peers)
        worker->score = (worker->prefill_tokens + worker->uncached_tokens) * (worker->requests + 1);
    return lowest(peers);
}

/* The first user passage stands for the first 100 characters of the first user message. */
static struct standing *pick_kubeai(struct peers *peers, const struct sim_call *call)
{
    const struct passage *passages = peers->setup.workload->passages;
    uint64_t key = 0;
    for (uint32_t i = last_passage(peers, call); i != PASSAGE_ROOT; i = passages[i].parent)
        key = passages[i].role == PASSAGE_USER ? passages[i].seed : key;
    double bound = 1.25 * (total_requests(peers) + 1) / peers->setup.fleet->workers;
    for (size_t position = ring_find(&peers->ring, key);;) {
        struct standing *worker = &peers->workers[ring_step(&peers->ring, &position)];
        if (worker->requests <= bound)
            return worker;
    }
}

static struct standing *pick(struct peers *peers, const struct sim_call *call)
{
    switch (peers->peer) {
    case PEER_SMG:
        return pick_smg(peers);
    case PEER_LLMD_CHART:
        return pick_llmd_chart(peers);
    case PEER_LLMD_GUIDES:
        return pick_llmd_guides(peers);
    case PEER_LMETRIC:
        return pick_lmetric(peers);
    case PEER_KUBEAI:
        return pick_kubeai(peers, call);
    default:
        return pick_dynamo(peers, call);
    }
}

/* ---- A call's way ---- */

static double tokens_through(const struct key *key, uint32_t blocks)
{
    return blocks ? (double)key->blocks[blocks - 1].end / KEY_TOKEN_WEIGHT : 0;
}

/* Returns the fewest uncached tokens on any worker. A host hit is priced as our router prices it.
 */
static double match(struct peers *peers, const struct sim_call *call)
{
    double prompt = call->sample->prompt_tokens, fewest = prompt;
    EACH_STANDING (worker, peers) {
        struct index_match found =
            index_match(peers->index, (uint32_t)(worker - peers->workers), &call->key, 0);
        double cached = tokens_through(&call->key, found.blocks);
        double host =
            tokens_through(&call->key, found.host_to) - tokens_through(&call->key, found.host_from);
        worker->matched_share = cached / prompt;
        worker->uncached_tokens = ceil(prefill_with_host(cached, host, prompt).tokens);
        fewest = MIN(fewest, worker->uncached_tokens);
    }
    return fewest;
}

static void count_users(struct peers *peers, const struct sim_call *call, int change)
{
    const struct passage *passages = peers->setup.workload->passages;
    struct standing *worker = &peers->workers[call->sample->worker];
    worker->requests += change;
    for (uint32_t i = last_passage(peers, call); worker->users && i != PASSAGE_ROOT;
         i = passages[i].parent) {
        int was_used = worker->users[i] > 0;
        worker->users[i] += change;
        worker->active_tokens += ((worker->users[i] > 0) - was_used) * (double)passages[i].tokens;
    }
}

static void send(struct peers *peers, struct sim_call *call)
{
    match(peers, call);
    struct standing *worker = pick(peers, call);
    call->sample->worker = (uint32_t)(worker - peers->workers);
    call->uncached_tokens = worker->uncached_tokens;
    worker->prefill_tokens += call->uncached_tokens;
    count_users(peers, call, 1);
    index_write(peers->index, call->sample->worker, &call->key, nullptr, 0);
}

static bool must_hold(struct peers *peers)
{
    if (peers->peer != PEER_DYNAMO_QUEUE)
        return false;
    EACH_STANDING (worker, peers)
        if (worker->prefill_tokens <= DYNAMO_QUEUE_TOKENS)
            return false;
    return true;
}

static enum balancer_decision submit(struct balancer *balancer, struct sim_call *call, int64_t)
{
    struct peers *peers = peers_of(balancer);
    if (!must_hold(peers)) {
        send(peers, call);
        return BALANCER_SENT;
    }
    call->uncached_tokens = match(peers, call);
    struct list *behind = peers->queue.next;
    while (behind != &peers->queue &&
           CONTAINER_OF(behind, struct sim_call, queued)->uncached_tokens <= call->uncached_tokens)
        behind = behind->next;
    list_append(behind, &call->queued);
    return BALANCER_HELD;
}

static struct sim_call *next(struct balancer *balancer, int64_t)
{
    struct peers *peers = peers_of(balancer);
    if (list_empty(&peers->queue) || must_hold(peers))
        return nullptr;
    struct sim_call *call = CONTAINER_OF(peers->queue.next, struct sim_call, queued);
    list_remove(&call->queued);
    send(peers, call);
    return call;
}

static void first_token(struct balancer *balancer, struct sim_call *call, int64_t)
{
    peers_of(balancer)->workers[call->sample->worker].prefill_tokens -= call->uncached_tokens;
}

static void finish(struct balancer *balancer, struct sim_call *call, int64_t)
{
    count_users(peers_of(balancer), call, -1);
}

static void block(struct balancer *balancer, uint32_t worker, uint64_t hash, enum engine_tier tier)
{
    index_place(peers_of(balancer)->index, worker, hash,
                tier == ENGINE_TIER_DEVICE ? INDEX_DEVICE
                : tier == ENGINE_TIER_HOST ? INDEX_HOST
                                           : INDEX_NOWHERE);
}

static void peers_free(struct balancer *balancer)
{
    struct peers *peers = peers_of(balancer);
    EACH_STANDING (worker, peers)
        free(worker->users);
    ring_free(&peers->ring);
    index_free(peers->index);
    free(peers);
}

static bool add_worker(struct peers *peers, uint32_t number)
{
    const struct fleet *fleet = peers->setup.fleet;
    index_reset(peers->index, number);
    index_set_exact(peers->index, number, peers->balancer.block);
    double capacity =
        peers->peer == PEER_SMG ? 1e15 : (double)fleet->kv_cache_tokens + fleet->host_cache_tokens;
    index_set_capacity(peers->index, number, capacity * KEY_TOKEN_WEIGHT, 0);
    if (peers->peer == PEER_KUBEAI)
        return !ring_add(&peers->ring, number, random_next(&peers->random));
    if (peers->peer != PEER_DYNAMO && peers->peer != PEER_DYNAMO_QUEUE)
        return true;
    peers->workers[number].users = calloc(peers->setup.workload->passage_count, sizeof(uint32_t));
    return peers->workers[number].users;
}

struct balancer *peer_new(const struct balancer_setup *setup, enum peer peer)
{
    uint32_t count = setup->fleet->workers;
    struct peers *peers = calloc(1, sizeof *peers + count * sizeof(struct standing));
    if (!peers)
        return nullptr;
    bool listens = peer != PEER_SMG && peer != PEER_KUBEAI;
    peers->balancer = (struct balancer){
        submit, next, first_token, finish, listens ? block : nullptr, peers_free, INT64_MAX};
    peers->setup = *setup;
    peers->peer = peer;
    peers->random = setup->seed;
    peers->end = peers->workers + count;
    list_init(&peers->queue);
    peers->index = index_new(fleet_index_bytes(setup->fleet) * (peer == PEER_SMG ? 8 : 1));
    bool started = peers->index;
    for (uint32_t i = 0; started && i < count; i++)
        started = add_worker(peers, i);
    if (started)
        return &peers->balancer;
    peers_free(&peers->balancer);
    return nullptr;
}
