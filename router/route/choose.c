/* Scores are in work: tokens at the start of a prompt, on a worker of the fleet's usual speed. */
#include <math.h>

#include "common/random.h"
#include "router/route/state.h"

enum {
    /* Fleets up to this size are searched whole. */
    CANDIDATES_MAX = 32,
    /* In larger ones: the holders of the longest matches, the openings, and the next on the ring.
     */
    HOLDERS_MAX = 6,
    RING_CANDIDATES = 4,
    CACHE_LINE_BYTES = 64,
    /* Further copies are no harder to justify, or a large fleet would never get them all. */
    COPIES_COUNTED_MAX = 4,
};

/* A recomputed prefix takes time from every request behind it, not only from its own. */
#define OWN_COST_WEIGHT 12.0
/* The chance that blocks which are only just believed evicted are still there. */
#define HOPE 0.15
/* What a copy of a hot prefix must earn, against its cost. */
#define COPY_WEIGHT 2.5
/* What decoding a whole KV cache of context counts as. It slows every step. */
#define DECODE_WORK (12 * COST_CHUNK_TOKENS)
/* Scores this close are as good as equal. */
#define NEAR_WORK (0.5 * COST_CHUNK_TOKENS)

/* Routers see a worker open at the same moment, and none knows the others' queues. So a request
 * waits this share of its own cost from then on, and the cheapest takes the worker. */
#define BACKOFF 0.1

/* Headroom grows with a request's work, in multiples of the usual, and with the work that is held,
 * in chunks a worker. */
#define HEADROOM_MAX 0.7
#define DEAR_FROM 1.5
#define DEAR_FULLY 3.0
#define STRAINED_FROM 50.0
#define STRAINED_FULLY 110.0

struct candidate {
    struct choice choice;
    double score;
    double decode_work; /* a part of the score */
};

struct contest {
    struct route *route;
    const struct route_request *request;
    int64_t now_us;
    double tokens_per_weight;
    struct hot_prefix hot;
    uint32_t guess, known_blocks, best_blocks, hot_copies;
    size_t count;
    struct candidate *candidates;
};

static bool was_tried(const struct contest *contest, uint32_t worker)
{
    for (uint32_t i = 0; i < contest->request->tries; i++)
        if (contest->request->tried[i] == contest->route->workers[worker].engine)
            return true;
    return false;
}

static bool is_eligible(const struct contest *contest, uint32_t number)
{
    return number < ROUTE_WORKERS_MAX && contest->request->group->members[number] &&
           contest->route->workers[number].up && !was_tried(contest, number);
}

/* Once every candidate is priced. */
static bool is_new(const struct contest *contest)
{
    return contest->known_blocks <= contest->hot.blocks;
}

static bool is_open(const struct route *route, uint32_t number, int64_t now_us)
{
    return route->opens_at_us[number] <= now_us &&
           route->workers[number].reserved_in_round != route->rounds;
}

struct openings choice_openings(const struct route *route, const struct route_group *group,
                                int64_t now_us)
{
    struct openings openings = {0};
    uint32_t count = group->serving_count, position = count ? group->turn % count : 0;
    for (uint32_t left = count; left && openings.count < COUNT(openings.workers); left--) {
        if (is_open(route, group->serving[position], now_us))
            openings.workers[openings.count++] = group->serving[position];
        position = position + 1 < count ? position + 1 : 0;
    }
    return openings;
}

/* ---- One worker's price ---- */

/* 0 up to `low`, 1 from `high` on, and a straight line between. */
static double ramp(double value, double low, double high)
{
    return MIN(MAX((value - low) / (high - low), 0), 1);
}

static double tokens_through(const struct contest *contest, uint32_t blocks)
{
    return blocks ? contest->request->key->blocks[blocks - 1].end * contest->tokens_per_weight : 0;
}

static struct choice price(struct contest *contest, uint32_t worker)
{
    const struct key *key = contest->request->key;
    struct index_match match = index_match(contest->route->index, worker, key, contest->guess);
    contest->guess = match.blocks;
    contest->known_blocks = MAX(contest->known_blocks, match.blocks);

    /* After a hot prefix, the reply could have been written anywhere. */
    bool own = match.blocks > contest->hot.blocks;
    bool with_answer = own && contest->request->group->answers_lost < 0.5;
    uint32_t cached_blocks = with_answer ? through_answer(key, match.blocks) : match.blocks;
    contest->best_blocks = MAX(contest->best_blocks, cached_blocks);
    struct choice choice = {
        .worker = worker,
        .cached_blocks = cached_blocks,
        .matched_blocks = match.blocks,
        .prompt_tokens = key->weight * contest->tokens_per_weight,
        .cached_tokens = tokens_through(contest, cached_blocks),
        .host_tokens =
            tokens_through(contest, match.host_to) - tokens_through(contest, match.host_from),
        .hoped_tokens = tokens_through(contest, match.hoped_blocks),
        .may_leave = true,
    };
    uint32_t shared = own && worker_is_using(&contest->route->workers[worker], key, match.blocks)
                          ? match.blocks
                          : MIN(match.blocks, contest->hot.blocks);
    choice.pinned_tokens = choice.prompt_tokens - tokens_through(contest, shared);
    choice.prefill =
        prefill_with_host(choice.cached_tokens, choice.host_tokens, choice.prompt_tokens);
    return choice;
}

/* The share of a worker's KV memory that a request must leave free. A dear one that filled it would
 * keep many cheap ones waiting for as long as it decodes, and push their prefixes out of the cache.
 * The further the fleet falls behind, the more that matters. */
static double headroom(const struct contest *contest, double work)
{
    const struct route_group *group = contest->request->group;
    double dearness = ramp(work / group->usual_work, DEAR_FROM, DEAR_FULLY);
    double strain = ramp(group->strain / COST_CHUNK_TOKENS, STRAINED_FROM, STRAINED_FULLY);
    return HEADROOM_MAX * dearness * strain;
}

static void judge(const struct contest *contest, struct candidate *candidate)
{
    struct route *route = contest->route;
    struct choice *choice = &candidate->choice;
    struct worker *worker = &route->workers[choice->worker];
    double ahead = worker_backlog_work(worker, contest->now_us) + worker->parked_work;
    double own = cost_work(&route->cost, choice->prefill), investment = 0;
    bool has_room = worker_has_room(worker, choice->pinned_tokens, headroom(contest, own));
    bool open = is_open(route, choice->worker, contest->now_us);
    if (open && worker->remote.in_flight && worker->gate.queues)
        choice->turn_at_us = route->opens_at_us[choice->worker] +
                             (int64_t)(BACKOFF * worker->cost->us[COST_TOKEN] * own);
    choice->may_leave = open && has_room && choice->turn_at_us <= contest->now_us;

    /* Copying a hot prefix is an investment, which the continuations that each copy has had share.
     */
    if (choice->matched_blocks < contest->hot.blocks) {
        double hot_tokens = tokens_through(contest, contest->hot.blocks);
        double copy = cost_work(&route->cost, prefill_between(choice->cached_tokens, hot_tokens));
        own -= copy;
        investment = COPY_WEIGHT * copy * MIN(contest->hot_copies, COPIES_COUNTED_MAX) /
                     contest->hot.continuations;
    }
    if (choice->hoped_tokens > choice->cached_tokens &&
        choice->matched_blocks >= contest->hot.blocks)
        own -= HOPE * cost_work(&route->cost,
                                prefill_between(choice->cached_tokens, choice->hoped_tokens));
    double slowness = worker_slowness(worker, &route->cost, contest->request->group->serving_count);
    candidate->decode_work = DECODE_WORK * worker_decode_load(worker);
    /* A mistake about speed may misplace a new conversation, but never costs an old one its cache.
     */
    double own_weight = OWN_COST_WEIGHT + (is_new(contest) ? slowness - 1 : 0);
    candidate->score = slowness * worker_coldness(worker) * ahead + own_weight * own + investment +
                       candidate->decode_work;
}

/* Only lists it, so that the memory that all the candidates need can load side by side. */
static void enter(struct contest *contest, uint32_t number)
{
    struct route *route = contest->route;
    if (route->entered_in_choice[number] == route->choices || was_tried(contest, number))
        return;
    route->entered_in_choice[number] = route->choices;
    contest->candidates[contest->count++].choice.worker = number;
    if (contest->request->group->serving_count <= CANDIDATES_MAX)
        return;
    for (size_t offset = 0; offset < offsetof(struct worker, own_cost.products);
         offset += CACHE_LINE_BYTES)
        __builtin_prefetch((const char *)&route->workers[number] + offset);
    index_prefetch(route->index, number, contest->request->key, contest->hot.blocks);
}

/* ---- The best of them ---- */

/* Conversations are placed by their first block that is not common to many. */
static uint64_t ring_key(const struct contest *contest)
{
    const struct key *key = contest->request->key;
    uint64_t turn = contest->request->group->turn;
    return contest->hot.blocks < key->count ? key->blocks[contest->hot.blocks].hash
                                            : random_next(&turn);
}

static void enter_candidates(struct contest *contest, const struct openings *openings)
{
    const struct route_group *group = contest->request->group;
    if (group->serving_count <= CANDIDATES_MAX) {
        for (uint32_t i = 0; i < group->serving_count; i++)
            enter(contest, group->serving[i]);
        return;
    }
    size_t position = ring_find(&group->ring, ring_key(contest));
    while (contest->count < RING_CANDIDATES)
        enter(contest, ring_step(&group->ring, &position));
    for (size_t i = 0; i < openings->count; i++)
        enter(contest, openings->workers[i]);
    uint32_t holders[HOLDERS_MAX];
    size_t count =
        index_holders(contest->route->index, contest->request->key, holders, HOLDERS_MAX);
    for (size_t i = 0; i < count; i++)
        if (is_eligible(contest, holders[i]))
            enter(contest, holders[i]);
}

static double conversations_on(const struct route *route, uint32_t number)
{
    const struct worker *worker = &route->workers[number];
    return worker->new_conversations + worker->remote.new_conversations;
}

/* The first of `near` on the ring that is within the bound, or else the one with the fewest. */
static const struct candidate *place_new(const struct contest *contest,
                                         const struct candidate **near, size_t count)
{
    const struct route_group *group = contest->request->group;
    const struct candidate *fewest = near[0];
    size_t admitted = 0;
    for (size_t i = 0; i < count; i++) {
        double load = conversations_on(contest->route, near[i]->choice.worker);
        if (load < conversations_on(contest->route, fewest->choice.worker))
            fewest = near[i];
        if (ring_admits(load, group->new_conversations, group->serving_count))
            near[admitted++] = near[i];
    }
    if (admitted < 2)
        return admitted ? near[0] : fewest;

    size_t position = ring_find(&group->ring, ring_key(contest));
    for (size_t step = 0; step < 4 * CANDIDATES_MAX; step++) {
        uint32_t worker = ring_step(&group->ring, &position);
        for (size_t i = 0; i < admitted; i++)
            if (near[i]->choice.worker == worker)
                return near[i];
    }
    return near[0];
}

/* Those as good as the best. Among them the longest match comes first if the conversation is
 * `returning`, so that it stays where it is however little that saves; then those that take it now.
 */
static size_t find_near(const struct contest *contest, bool returning,
                        const struct candidate **near)
{
    double best = INFINITY;
    for (size_t i = 0; i < contest->count; i++)
        best = MIN(best, contest->candidates[i].score);
    size_t count = 0;
    uint64_t best_merit = 0;
    for (size_t i = 0; i < contest->count; i++) {
        const struct choice *choice = &contest->candidates[i].choice;
        uint64_t merit = 2 * (uint64_t)(returning ? choice->matched_blocks : 0) + choice->may_leave;
        /* Decode loads swing by chance, and a conversation should not move with every swing. */
        double slack = returning && choice->matched_blocks == contest->known_blocks
                           ? NEAR_WORK + contest->candidates[i].decode_work / 4
                           : 0;
        if (contest->candidates[i].score > best + NEAR_WORK + slack || merit < best_merit)
            continue;
        if (merit > best_merit)
            count = 0;
        best_merit = merit;
        near[count++] = &contest->candidates[i];
    }
    return count;
}

static const struct candidate *lowest_score(const struct candidate **near, size_t count)
{
    const struct candidate *best = near[0];
    for (size_t i = 1; i < count; i++)
        best = near[i]->score < best->score ? near[i] : best;
    return best;
}

static struct choice choose_by_cache(struct contest *contest, const struct openings *openings)
{
    const struct route_group *group = contest->request->group;
    contest->hot = hot_find(&group->hot, contest->request->key, group->serving_count);
    contest->route->choices++;
    enter_candidates(contest, openings);
    contest->guess = contest->hot.blocks;
    for (size_t i = 0; i < contest->count; i++) {
        struct choice *choice = &contest->candidates[i].choice;
        *choice = price(contest, choice->worker);
        contest->hot_copies += choice->matched_blocks >= contest->hot.blocks;
    }
    for (size_t i = 0; i < contest->count; i++)
        judge(contest, &contest->candidates[i]);

    const struct candidate *near[CANDIDATES_MAX];
    size_t count = find_near(contest, !is_new(contest), near);
    if (!count)
        return (struct choice){.worker = ROUTE_NO_WORKER};
    const struct candidate *chosen =
        is_new(contest) ? place_new(contest, near, count) : lowest_score(near, count);
    struct choice choice = chosen->choice;
    choice.is_new = is_new(contest);

    struct prefill afresh =
        prefill_between(tokens_through(contest, contest->hot.blocks), choice.prompt_tokens);
    choice.beats_idle = !choice.is_new && choice.matched_blocks == contest->known_blocks &&
                        chosen->score < OWN_COST_WEIGHT * cost_work(&contest->route->cost, afresh);
    choice.known_blocks = contest->known_blocks;
    choice.best_blocks = contest->best_blocks;
    return choice;
}

/* The next in turn, or with `by_load` the next of those with the fewest in flight. */
static struct choice choose_in_turn(struct contest *contest, bool by_load)
{
    const struct route_group *group = contest->request->group;
    uint32_t best = ROUTE_NO_WORKER;
    uint64_t least = UINT64_MAX;
    for (uint32_t step = 0; step < group->serving_count && least; step++) {
        uint32_t number = group->serving[(group->turn + step) % group->serving_count];
        const struct worker *worker = &contest->route->workers[number];
        uint64_t load = by_load ? (uint64_t)worker->in_flight + worker->remote.in_flight : 0;
        if (load < least && !was_tried(contest, number)) {
            least = load;
            best = number;
        }
    }
    return best == ROUTE_NO_WORKER ? (struct choice){.worker = best} : price(contest, best);
}

struct choice choose(struct route *route, const struct route_request *request,
                     const struct openings *openings, int64_t now_us)
{
    if (!request->group->serving_count || request->tries == ROUTE_TRIES_MAX)
        return (struct choice){.worker = ROUTE_NO_WORKER};
    struct candidate candidates[CANDIDATES_MAX];
    struct contest contest = {
        .route = route,
        .request = request,
        .now_us = now_us,
        .tokens_per_weight = group_tokens_per_weight(request->group, request->key),
        .candidates = candidates,
    };
    if (request->pinned)
        return is_eligible(&contest, request->only_worker)
                   ? price(&contest, request->only_worker)
                   : (struct choice){.worker = ROUTE_NO_WORKER};
    if (route->config.policy == ROUTE_CACHE_AWARE && request->prefills)
        return choose_by_cache(&contest, openings);
    return choose_in_turn(&contest, route->config.policy != ROUTE_ROUND_ROBIN);
}

uint32_t choice_best_blocks(struct route *route, const struct route_request *request,
                            const struct choice *choice, enum route_detour *detour)
{
    const struct route_group *group = request->group;
    bool forced = request->pinned || route->config.policy != ROUTE_CACHE_AWARE;
    uint32_t best = MAX(choice->best_blocks, choice->cached_blocks);
    *detour = ROUTE_DETOUR_BUSY;
    if (!forced && !request->tries && group->serving_count == group->member_count)
        return best;

    /* Some workers were never priced. */
    struct contest contest = {.route = route, .request = request};
    contest.hot = hot_find(&group->hot, request->key, MAX(group->serving_count, 1));
    uint32_t holders[HOLDERS_MAX];
    for (size_t i = index_holders(route->index, request->key, holders, HOLDERS_MAX); i--;) {
        if (!group->members[holders[i]] || price(&contest, holders[i]).cached_blocks <= best)
            continue;
        best = contest.best_blocks;
        *detour = !is_eligible(&contest, holders[i]) ? ROUTE_DETOUR_DOWN
                  : forced                           ? ROUTE_DETOUR_FORCED
                                                     : ROUTE_DETOUR_BUSY;
    }
    return best;
}
