#include "router/route/price.h"

enum {
    /* Further copies are no harder to justify, or a large fleet would never get them all. */
    COPIES_COUNTED_MAX = 4,
    STEADY_CONTINUATIONS = 12,
};

/* A recomputed prefix takes time from every request behind it, not only from its own. */
constexpr double OWN_COST_WEIGHT = 22.0;
/* What it counts as when a first token comes later than these, in chunks from the arrival. A
 * conversation with a short history moves rather than be that late; one with a long one stays. */
constexpr int TARDY_WORK = 100 * COST_CHUNK_TOKENS;
constexpr double TARDY_FROM = 34.0;
constexpr double TARDY_FULLY = 46.0;
/* A prefill also slows each request in flight there, and blocks the next turns of their
 * conversations. So long prompts gather on the workers that have few, and the rest stay free. That
 * is not worth a long wait, so it fades while a request is held. */
constexpr double WEIGHT_PER_FLIGHT = 1.0 / 128;
constexpr double FADES_IN_CHUNKS = 24.0;
/* Cheap requests go first, so only a share of the work that is parked on a worker is in the way. */
constexpr double PARKED_AHEAD = 1.0 / 3;
/* The chance that blocks which are only just believed evicted are still there. It is worth no
 * long wait. */
constexpr double HOPE = 0.15;
constexpr double HOPE_CHUNKS_MAX = 1.0;
/* What a copy of a hot prefix must earn, against its cost. */
constexpr double COPY_WEIGHT = 2.5;
/* What decoding a whole KV cache of context counts as. It slows every step. */
constexpr int DECODE_WORK = 7 * COST_CHUNK_TOKENS;

/* Routers see a worker open at the same moment. So that they do not all take it, a request waits a
 * share of its own cost from then on, and longer if another router holds one that ranks before it.
 * That one may not want the worker after all, so even then the wait has an end. */
constexpr double BACKOFF = 0.05;
constexpr double BACKOFF_BEHIND = 0.4;

/* Headroom grows with a request's work, in multiples of the usual, and with the work that is held,
 * in chunks a worker. */
constexpr double HEADROOM_MAX = 0.8;
constexpr double DEAR_FROM = 2.0;
constexpr double DEAR_FULLY = 3.25;
constexpr double STRAINED_FROM = 55.0;
constexpr double STRAINED_FULLY = 140.0;

/* A late request's headroom rises with how late it will be, in chunks, and is gone again before it
 * could lengthen the tail. */
constexpr double LATE_HEADROOM = 0.25;
constexpr double LATE_FROM = 36.0;
constexpr double LATE_FULLY = 108.0;
constexpr double LATE_UNTIL = 120.0;
constexpr double LATE_ENOUGH = 180.0;

/* 0 up to `low`, 1 from `high` on, and a straight line between. */
static double ramp(double value, double low, double high)
{
    return MIN(MAX((value - low) / (high - low), 0), 1);
}

static double tokens_through(const struct contest *contest, uint32_t blocks)
{
    return blocks ? contest->request->key->blocks[blocks - 1].end * contest->tokens_per_weight : 0;
}

struct choice price_on(struct contest *contest, uint32_t worker)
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
static double dear_headroom(const struct contest *contest, double work)
{
    const struct route_group *group = contest->request->group;
    double dearness = ramp(work / group->usual_work, DEAR_FROM, DEAR_FULLY);
    double strain = ramp(group->strain / COST_CHUNK_TOKENS, STRAINED_FROM, STRAINED_FULLY);
    return HEADROOM_MAX * dearness * strain;
}

/* Those that a burst has left behind would fill the memory as soon as they could, and so make the
 * next arrivals late too. */
static double late_headroom(const struct contest *contest, double work)
{
    double late = rank_lateness(contest->route, contest->request, work, contest->now_us);
    return LATE_HEADROOM *
           (ramp(late, LATE_FROM, LATE_FULLY) - ramp(late, LATE_UNTIL, LATE_ENOUGH));
}

static double tardiness(const struct contest *contest, double work)
{
    double late = rank_lateness(contest->route, contest->request, work, contest->now_us);
    return TARDY_WORK * ramp(late, TARDY_FROM, TARDY_FULLY);
}

static double disturbance(const struct contest *contest, const struct worker *worker)
{
    if (!worker->gate.queues)
        return 0;
    double waited = rank_lateness(contest->route, contest->request, 0, contest->now_us);
    return WEIGHT_PER_FLIGHT * ((double)worker->in_flight + worker->remote.in_flight) *
           (1 - ramp(waited, 0, FADES_IN_CHUNKS));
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

static void judge_leaving(const struct contest *contest, struct choice *choice, double work)
{
    const struct worker *worker = &contest->route->workers[choice->worker];
    bool open = is_open_in_round(contest->route, choice->worker);
    bool has_room =
        open && worker_has_room(worker, choice->pinned_tokens, dear_headroom(contest, work));
    choice->gives_way =
        has_room && !worker_has_room(worker, choice->pinned_tokens, late_headroom(contest, work));
    choice->turn_at_us = open ? turn_at_us(contest, choice->worker, work) : 0;
    choice->may_leave = has_room && !choice->gives_way && choice->turn_at_us <= contest->now_us;
}

static void judge(const struct contest *contest, struct candidate *candidate)
{
    struct route *route = contest->route;
    struct choice *choice = &candidate->choice;
    struct worker *worker = &route->workers[choice->worker];
    /* Those parked on an open worker are behind this request, or it would not be looked at. */
    double parked = is_open_in_round(route, choice->worker) ? 0 : worker->parked_work;
    double ahead = worker_backlog_work(worker, contest->now_us) + PARKED_AHEAD * parked;
    double own = cost_work(&route->cost, choice->prefill), investment = 0, copy = 0;
    judge_leaving(contest, choice, own);

    if (choice->matched_blocks < contest->hot.blocks) {
        double hot_tokens = tokens_through(contest, contest->hot.blocks);
        copy = cost_work(&route->cost, prefill_between(choice->cached_tokens, hot_tokens));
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
    ahead *= slowness * worker_coldness(worker);
    /* Memory comes free only as answers end, and nothing says when. */
    double for_room =
        worker_has_room(worker, choice->pinned_tokens, 0) ? 0 : TARDY_FROM * COST_CHUNK_TOKENS;
    /* A copy that has been earned is made however long it takes. */
    double until_first_token = ahead + for_room + own + (investment > 0 ? copy : 0);
    /* A mistake about speed may misplace a new conversation, but never costs an old one its cache
     * on an idle worker. */
    double own_weight = OWN_COST_WEIGHT + (contest_is_new(contest) ? slowness - 1 : 0);
    own_weight += disturbance(contest, worker);
    candidate->score = ahead + own_weight * own + investment +
                       tardiness(contest, until_first_token) + candidate->decode_work;
}

void price_candidates(struct contest *contest, size_t first)
{
    contest->guess = contest->hot.blocks;
    for (size_t i = first; i < contest->count; i++) {
        struct choice *choice = &contest->candidates[i].choice;
        *choice = price_on(contest, choice->worker);
        if (!contest->hot.blocks || choice->matched_blocks < contest->hot.blocks)
            continue;
        double backlog =
            worker_backlog_work(&contest->route->workers[choice->worker], contest->now_us);
        contest->hot_backlog_work =
            contest->hot_copies++ ? MIN(contest->hot_backlog_work, backlog) : backlog;
    }
    for (size_t i = 0; i < contest->count; i++)
        judge(contest, &contest->candidates[i]);
}

bool price_beats_idle(const struct contest *contest, const struct candidate *chosen)
{
    const struct cost *cost = &contest->route->cost;
    if (chosen->choice.matched_blocks < contest->known_blocks)
        return false;
    double hot_tokens = tokens_through(contest, contest->hot.blocks);
    double cold = cost_work(cost, prefill_between(hot_tokens, chosen->choice.prompt_tokens));
    double idle_score = OWN_COST_WEIGHT * cold + tardiness(contest, cold);
    if (!contest_is_new(contest))
        return chosen->score < idle_score;
    return contest->hot_copies && contest->hot_copies < contest->count &&
           chosen->score <
               idle_score + investment_in(contest, cost_work(cost, prefill_between(0, hot_tokens)));
}
