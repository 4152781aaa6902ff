/* Scores are in work: tokens at the start of a prompt, on a worker of the fleet's usual speed. */
#include <math.h>

#include "common/random.h"
#include "common/resident.h"
#include "router/route/state.h"

enum {
    /* In large fleets: the holders of the longest matches, the openings, and the next on the ring.
     */
    HOLDERS_MAX = 6,
    RING_CANDIDATES = 4,
    /* Further copies are no harder to justify, or a large fleet would never get them all. */
    COPIES_COUNTED_MAX = 4,
    STEADY_CONTINUATIONS = 12,
};

/* A recomputed prefix takes time from every request behind it, not only from its own. */
#define OWN_COST_WEIGHT 8.0
/* The chance that blocks which are only just believed evicted are still there. It is worth no
 * long wait. */
#define HOPE 0.15
#define HOPE_CHUNKS_MAX 1.0
/* What a copy of a hot prefix must earn, against its cost. */
#define COPY_WEIGHT 2.5
/* What decoding a whole KV cache of context counts as. It slows every step. */
#define DECODE_WORK (12 * COST_CHUNK_TOKENS)
/* Scores this close are as good as equal. */
#define NEAR_WORK (0.5 * COST_CHUNK_TOKENS)

/* Routers see a worker open at the same moment. So that they do not all take it, a request waits a
 * share of its own cost from then on, and longer if another router holds one that ranks before it.
 * That one may not want the worker after all, so even then the wait has an end. */
#define BACKOFF 0.05
#define BACKOFF_BEHIND 0.4

/* Headroom grows with a request's work, in multiples of the usual, and with the work that is held,
 * in chunks a worker. */
#define HEADROOM_MAX 0.8
#define DEAR_FROM 1.75
#define DEAR_FULLY 3.5
#define STRAINED_FROM 60.0
#define STRAINED_FULLY 100.0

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
    double hot_backlog_work; /* the least on a worker that holds it */
    bool crowded;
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

static bool is_open(const struct route *route, uint32_t number)
{
    return doors_is_open(&route->doors, number) &&
           route->workers[number].reserved_in_round != route->rounds;
}

struct openings choice_openings(const struct route *route, const struct route_group *group)
{
    struct openings openings = {0};
    if (!group->serving_count)
        return openings;
    /* Once round from the worker whose turn it is, so its word comes twice, half each time. */
    uint32_t first = group->serving[group->turn % group->serving_count];
    uint32_t words = howmany(route->worker_limit, 64), word = first / 64;
    uint64_t from_first = UINT64_MAX << (first % 64);
    for (uint32_t step = 0; step <= words; step++, word = word + 1 < words ? word + 1 : 0) {
        uint64_t half = !step ? from_first : step == words ? ~from_first : UINT64_MAX;
        for (uint64_t bits = route->doors.open[word] & group->serves[word] & half; bits;
             bits &= bits - 1) {
            uint32_t number = 64 * word + (uint32_t)__builtin_ctzll(bits);
            if (is_open(route, number))
                openings.workers[openings.count++] = number;
            if (openings.count == COUNT(openings.workers))
                return openings;
        }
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
    const struct slots *slots = contest->route->slots[worker];
    const struct index_scale scale = {&contest->route->ruler, contest->tokens_per_weight};
    struct index_match match =
        slots ? slots_match(slots, key, &scale)
              : index_match(contest->route->index, worker, key, contest->guess);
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

/* A herd comes at once, and queues. A prefix that is most of the traffic and keeps coming after it
 * has been computed is a system prompt, and a fleet with nothing waiting has the time to copy it.
 */
static bool is_steady_on_idle_fleet(const struct contest *contest, double copy_work)
{
    return contest->hot.continuations >= STEADY_CONTINUATIONS &&
           contest->hot_backlog_work < copy_work / 4 && !route_held(contest->route) &&
           hot_is_most_traffic(&contest->request->group->hot, &contest->hot);
}

/* What a copy of the hot prefix counts as. The continuations that each copy has had share it. */
static double investment_in(const struct contest *contest, double copy_work)
{
    double copies = MIN(contest->hot_copies, COPIES_COUNTED_MAX), had = contest->hot.continuations;
    if (had >= HOT_PROVEN_CONTINUATIONS * (copies + 1) / 2 ||
        is_steady_on_idle_fleet(contest, copy_work))
        return 0;
    /* Nor does it spare this request any wait that is shorter than the copying. */
    return COPY_WEIGHT * copy_work * copies / had +
           (copies ? MIN(copy_work, contest->hot_backlog_work) : 0);
}

/* When a request of this much work has let other routers go first for long enough. */
static int64_t turn_at_us(const struct contest *contest, uint32_t number, double work)
{
    const struct worker *worker = &contest->route->workers[number];
    const struct route_load *remote = &worker->remote;
    if (!worker->gate.queues || (!remote->in_flight && !remote->holds))
        return 0;
    bool behind = remote->holds && remote->held_rank < rank_of(contest->route, contest->request,
                                                               work, contest->now_us);
    return contest->route->doors.doors[number].opened_us +
           (int64_t)((behind ? BACKOFF_BEHIND : BACKOFF) * worker->cost->us[COST_TOKEN] * work);
}

static void judge(const struct contest *contest, struct candidate *candidate)
{
    struct route *route = contest->route;
    struct choice *choice = &candidate->choice;
    struct worker *worker = &route->workers[choice->worker];
    bool open = is_open(route, choice->worker);
    /* Those parked on an open worker are behind this request, or it would not be looked at. */
    double ahead = worker_backlog_work(worker, contest->now_us) + (open ? 0 : worker->parked_work);
    double own = cost_work(&route->cost, choice->prefill), investment = 0;
    bool has_room = worker_has_room(worker, choice->pinned_tokens, headroom(contest, own));
    choice->turn_at_us = open ? turn_at_us(contest, choice->worker, own) : 0;
    choice->may_leave = open && has_room && choice->turn_at_us <= contest->now_us;

    if (choice->matched_blocks < contest->hot.blocks) {
        double hot_tokens = tokens_through(contest, contest->hot.blocks);
        double copy = cost_work(&route->cost, prefill_between(choice->cached_tokens, hot_tokens));
        own -= copy;
        investment = investment_in(contest, copy);
    }
    if (choice->hoped_tokens > choice->cached_tokens &&
        choice->matched_blocks >= contest->hot.blocks)
        own -= MIN(HOPE * cost_work(&route->cost,
                                    prefill_between(choice->cached_tokens, choice->hoped_tokens)),
                   HOPE_CHUNKS_MAX * COST_CHUNK_TOKENS);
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
    resident_prefetch(&route->workers[number], offsetof(struct worker, own_cost.products));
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

static void enter_holders(struct contest *contest)
{
    uint32_t holders[HOLDERS_MAX];
    size_t count = index_holders(contest->route->index, contest->request->key, contest->hot.blocks,
                                 holders, HOLDERS_MAX);
    for (size_t i = 0; i < count; i++)
        if (is_eligible(contest, holders[i]))
            enter(contest, holders[i]);
}

static void enter_others(struct contest *contest, const struct openings *openings)
{
    const struct route_group *group = contest->request->group;
    if (group->serving_count <= CANDIDATES_MAX) {
        for (uint32_t i = 0; i < group->serving_count; i++)
            enter(contest, group->serving[i]);
        return;
    }
    for (size_t i = 0; i < openings->count; i++)
        enter(contest, openings->workers[i]);
    /* Among so many another opens at any moment, so none is worth waiting for. The ranks of an
     * engine that has been tried may be most of the ring. */
    size_t position = ring_find(&group->ring, ring_key(contest));
    for (size_t step = 0; step < RING_CANDIDATES || (!contest->count && step < group->ring.count);
         step++) {
        uint32_t number = ring_step(&group->ring, &position);
        if (!contest->count || doors_is_open(&contest->route->doors, number))
            enter(contest, number);
    }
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

static const struct candidate *best_unqueued(const struct contest *contest,
                                             const struct candidate *otherwise)
{
    const struct candidate *best = NULL, *end = contest->candidates + contest->count;
    for (const struct candidate *candidate = contest->candidates; candidate < end; candidate++) {
        const struct worker *worker = &contest->route->workers[candidate->choice.worker];
        if (candidate->choice.may_leave && worker_may_not_queue(worker, contest->now_us) &&
            (!best || candidate->score < best->score))
            best = candidate;
    }
    return best ? best : otherwise;
}

/* Whether its cache makes it better than an idle worker that lacks that. */
static bool is_worth_waiting_for(const struct contest *contest, const struct candidate *chosen)
{
    const struct cost *cost = &contest->route->cost;
    if (chosen->choice.matched_blocks < contest->known_blocks)
        return false;
    double hot_tokens = tokens_through(contest, contest->hot.blocks);
    double idle_score = OWN_COST_WEIGHT *
                        cost_work(cost, prefill_between(hot_tokens, chosen->choice.prompt_tokens));
    if (!is_new(contest))
        return chosen->score < idle_score;
    return contest->hot_copies && contest->hot_copies < contest->count &&
           chosen->score <
               idle_score + investment_in(contest, cost_work(cost, prefill_between(0, hot_tokens)));
}

/* The best of those entered so far, of which those from `first` on are new. */
static struct choice decide(struct contest *contest, size_t first)
{
    contest->guess = contest->hot.blocks;
    for (size_t i = first; i < contest->count; i++) {
        struct choice *choice = &contest->candidates[i].choice;
        *choice = price(contest, choice->worker);
        if (!contest->hot.blocks || choice->matched_blocks < contest->hot.blocks)
            continue;
        double backlog =
            worker_backlog_work(&contest->route->workers[choice->worker], contest->now_us);
        contest->hot_backlog_work =
            contest->hot_copies++ ? MIN(contest->hot_backlog_work, backlog) : backlog;
    }
    for (size_t i = 0; i < contest->count; i++)
        judge(contest, &contest->candidates[i]);

    const struct candidate *near[CANDIDATES_MAX];
    size_t count = find_near(contest, !is_new(contest), near);
    if (!count)
        return (struct choice){.worker = ROUTE_NO_WORKER};
    const struct candidate *chosen =
        is_new(contest) ? place_new(contest, near, count) : lowest_score(near, count);
    bool beats_idle = is_worth_waiting_for(contest, chosen);
    if (contest->crowded && !beats_idle && !chosen->choice.may_leave)
        chosen = best_unqueued(contest, chosen);
    struct choice choice = chosen->choice;
    choice.is_new = is_new(contest);
    choice.beats_idle = beats_idle;
    choice.known_blocks = contest->known_blocks;
    choice.best_blocks = contest->best_blocks;
    return choice;
}

static struct choice choose_by_cache(struct contest *contest, const struct openings *openings)
{
    const struct route_group *group = contest->request->group;
    contest->hot = hot_find(&group->hot, contest->request->key, group->serving_count);
    contest->route->choices++;
    if (group->serving_count > CANDIDATES_MAX) {
        enter_holders(contest);
        struct choice choice = decide(contest, 0);
        if (choice.beats_idle && !choice.is_new)
            return choice;
    }
    size_t holders = contest->count;
    contest->crowded = openings->crowded;
    enter_others(contest, openings);
    struct choice choice = decide(contest, holders);
    /* In a large fleet, looking at it again at every opening would cost more than it gains. */
    choice.beats_idle |= holders && !choice.is_new &&
                         choice.matched_blocks == choice.known_blocks && openings->count;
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
    for (size_t i = index_holders(route->index, request->key, 0, holders, HOLDERS_MAX); i--;) {
        if (!group->members[holders[i]] || price(&contest, holders[i]).cached_blocks <= best)
            continue;
        best = contest.best_blocks;
        *detour = !is_eligible(&contest, holders[i]) ? ROUTE_DETOUR_DOWN
                  : forced                           ? ROUTE_DETOUR_FORCED
                                                     : ROUTE_DETOUR_BUSY;
    }
    return best;
}
