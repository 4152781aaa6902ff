/* Which workers are considered for a request, and which of them wins. */
#include <math.h>

#include "common/random.h"
#include "common/resident.h"
#include "router/route/price.h"

enum {
    /* In large fleets: the holders of the longest matches, the openings, and the next on the ring.
     */
    HOLDERS_MAX = 6,
    RING_CANDIDATES = 4,
};

/* Scores this close are as good as equal. */
constexpr double NEAR_WORK = 0.5 * COST_CHUNK_TOKENS;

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

struct openings choice_openings(const struct route *route, const struct route_group *group)
{
    struct openings openings = {};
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
            if (is_open_in_round(route, number))
                openings.workers[openings.count++] = number;
            if (openings.count == COUNT(openings.workers))
                return openings;
        }
    }
    return openings;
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
    const struct candidate *best = nullptr, *end = contest->candidates + contest->count;
    for (const struct candidate *candidate = contest->candidates; candidate < end; candidate++) {
        const struct worker *worker = &contest->route->workers[candidate->choice.worker];
        if (candidate->choice.may_leave && worker_may_not_queue(worker, contest->now_us) &&
            (!best || candidate->score < best->score))
            best = candidate;
    }
    return best ? best : otherwise;
}

/* The best of those entered so far, of which those from `first` on are new. */
static struct choice decide(struct contest *contest, size_t first)
{
    price_candidates(contest, first);
    const struct candidate *near[CANDIDATES_MAX];
    size_t count = find_near(contest, !contest_is_new(contest), near);
    if (!count)
        return (struct choice){.worker = ROUTE_NO_WORKER};
    const struct candidate *chosen =
        contest_is_new(contest) ? place_new(contest, near, count) : lowest_score(near, count);
    bool beats_idle = price_beats_idle(contest, chosen);
    if (contest->crowded && !beats_idle && !chosen->choice.may_leave)
        chosen = best_unqueued(contest, chosen);
    struct choice choice = chosen->choice;
    choice.is_new = contest_is_new(contest);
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
    return best == ROUTE_NO_WORKER ? (struct choice){.worker = best} : price_on(contest, best);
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
                   ? price_on(&contest, request->only_worker)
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
        if (!group->members[holders[i]] || price_on(&contest, holders[i]).cached_blocks <= best)
            continue;
        best = contest.best_blocks;
        *detour = !is_eligible(&contest, holders[i]) ? ROUTE_DETOUR_DOWN
                  : forced                           ? ROUTE_DETOUR_FORCED
                                                     : ROUTE_DETOUR_BUSY;
    }
    return best;
}
