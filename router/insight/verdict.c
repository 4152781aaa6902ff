#include "router/insight/verdict.h"

enum {
    /* A hit ends on a page, and a message on a few template tokens. */
    LOSS_TOKENS_MIN = 32,
    LOSS_SHARE_DIVISOR = 32,
};

/* A prediction is made without a tokenizer. It is close for a prefix that was once a whole prompt,
 * whose tokens an engine has counted, and rough for any other. */
constexpr double DELIVERED_SHARE_OF_CLOSE = 0.85;
constexpr double DELIVERED_SHARE_OF_ROUGH = 0.5;
/* Far from full, since other routers fill it too and running requests pin some. */
constexpr double UNFILLED_SHARE = 0.125;

const char *const verdict_names[VERDICT_COUNT] = {
    "hit", "first_seen", "prompt_changed", "evicted", "routed_away", "worker_lost", "engine_missed",
};

/* Climbs from what was delivered towards the whole prompt. */
struct ladder {
    struct diagnosis diagnosis;
    int64_t prompt, least_loss;
    int64_t charged;  /* the tokens that were cached, or whose loss has a cause */
    int64_t expected; /* the highest rung so far, with or without a charge */
};

static void charge(struct ladder *ladder, int64_t tokens, enum cache_verdict cause)
{
    ladder->diagnosis.lost_tokens[cause] += (uint32_t)(tokens - ladder->charged);
    ladder->charged = tokens;
}

static void climb(struct ladder *ladder, int64_t tokens, bool applies, enum cache_verdict cause)
{
    tokens = MIN(tokens, ladder->prompt);
    if (applies && tokens - ladder->expected >= ladder->least_loss)
        charge(ladder, tokens, cause);
    ladder->expected = MAX(ladder->expected, tokens);
}

/* The lower density of the two prompts, since either may have denser text that is not common. */
static int64_t tokens_of(const struct evidence *evidence, const struct kin *kin, uint32_t weight)
{
    return (int64_t)(weight *
                     MIN(evidence->sighting.tokens_per_weight, kin->sighting.tokens_per_weight));
}

/* Whether some worker had all before the last reply. */
static bool follows_cached_turn(const struct route_request *request)
{
    size_t previous = history_previous_turn(request->key);
    return previous && request->best_blocks >= previous;
}

static uint32_t best_weight(const struct route_request *request)
{
    return request->best_blocks ? request->key->blocks[request->best_blocks - 1].end : 0;
}

static bool is_short_of_prediction(const struct evidence *evidence, int64_t cached,
                                   int64_t predicted)
{
    const struct route_request *request = evidence->request;
    if (request->detour)
        return (double)cached < DELIVERED_SHARE_OF_ROUGH * (double)predicted;
    /* This prompt's own density is a second opinion. */
    double by_weight = best_weight(request) * evidence->sighting.tokens_per_weight;
    bool close = request->best_blocks == request->key->count || follows_cached_turn(request);
    return (double)cached < (close ? DELIVERED_SHARE_OF_CLOSE : DELIVERED_SHARE_OF_ROUGH) *
                                MIN((double)predicted, by_weight);
}

/* The index soon stops predicting hits from an engine that delivers none. If its cache cannot have
 * filled since, though, that is still no eviction. */
static enum cache_verdict why_gone(const struct evidence *evidence, const struct sighting *then,
                                   const struct route *route)
{
    if (route_worker_losses(route, then->worker) != then->worker_losses)
        return VERDICT_WORKER_LOST;
    uint64_t since = evidence->computed_tokens[then->worker] - then->worker_computed_tokens;
    double room = UNFILLED_SHARE * (double)route_worker_capacity_tokens(route, then->worker);
    return (double)since < room ? VERDICT_ENGINE_MISSED : VERDICT_EVICTED;
}

static void climb_to_seen(struct ladder *ladder, const struct evidence *evidence,
                          const struct kin *seen, const struct route *route)
{
    const struct route_request *request = evidence->request;
    const struct overlap *overlap = &seen->overlap;
    if (request->best_blocks >= request->key->count ||
        request->key->blocks[request->best_blocks].end > overlap->shared)
        return;
    climb(ladder,
          tokens_of(evidence, seen, overlap->shared + (overlap->continues ? overlap->answer : 0)),
          true, why_gone(evidence, &seen->sighting, route));
}

/* Judged by weight first: the earlier prompt may be a mere variant of one that was cached, and an
 * estimate of tokens must not pass for a loss. */
static void climb_to_reusable(struct ladder *ladder, const struct evidence *evidence,
                              const struct kindred *kindred)
{
    const struct kin *kin = &kindred->most_reusable;
    const struct overlap *overlap = &kin->overlap;
    if (!overlap->moved)
        return;
    const struct route_request *request = evidence->request;
    uint32_t usable = MAX(best_weight(request), kindred->longest_shared.overlap.shared);
    uint32_t lost = kin_reusable(kin) - MIN(MAX(usable, overlap->shared), kin_reusable(kin));
    int64_t reusable = tokens_of(evidence, kin, kin_reusable(kin));
    if (overlap->moved_fields && usable <= request->key->outline->fields[overlap->field].end) {
        uint32_t later = overlap->moved_fields + overlap->answer;
        lost = MAX(lost, later);
        reusable = MAX(reusable, ladder->charged + tokens_of(evidence, kin, later));
    }
    reusable = MIN(reusable, ladder->prompt);
    if (MIN(tokens_of(evidence, kin, lost), reusable - ladder->charged) < ladder->least_loss)
        return;
    ladder->diagnosis.changed_at = overlap->place;
    ladder->diagnosis.reusable_tokens = (uint32_t)reusable;
    ladder->diagnosis.changed_from = kin->sighting.number;
    charge(ladder, reusable, VERDICT_PROMPT_CHANGED);
}

struct diagnosis verdict_reach(const struct evidence *evidence, struct history *history,
                               const struct route *route)
{
    const struct route_request *request = evidence->request;
    int64_t prompt = evidence->prompt_tokens, predicted = MIN(request->cached_tokens, prompt);
    int64_t cached = evidence->delivered_tokens < 0 ? predicted : evidence->delivered_tokens;
    struct ladder ladder = {.prompt = prompt,
                            .least_loss = MAX(prompt / LOSS_SHARE_DIVISOR, LOSS_TOKENS_MIN),
                            .charged = cached,
                            .expected = cached};

    climb(&ladder, predicted, is_short_of_prediction(evidence, cached, predicted),
          VERDICT_ENGINE_MISSED);
    climb(&ladder, request->best_tokens, true,
          request->detour == ROUTE_DETOUR_DOWN ? VERDICT_WORKER_LOST : VERDICT_ROUTED_AWAY);
    bool continues = follows_cached_turn(request);
    /* That leaves nothing to explain, unless the replies are mere examples before a long text. */
    if ((!continues || 2 * ladder.charged < prompt) &&
        prompt - ladder.charged >= ladder.least_loss) {
        struct kindred kindred =
            history_find(history, request->key, evidence->api, &evidence->sighting);
        climb_to_seen(&ladder, evidence, &kindred.longest_shared, route);
        climb_to_reusable(&ladder, evidence, &kindred);
        continues = kindred.longest_shared.overlap.continues;
    }

    struct diagnosis *diagnosis = &ladder.diagnosis;
    bool hit = cached && (continues || 2 * cached >= prompt);
    diagnosis->verdict = hit ? VERDICT_HIT : VERDICT_FIRST_SEEN;
    for (enum cache_verdict cause = VERDICT_PROMPT_CHANGED; cause < VERDICT_COUNT; cause++)
        if (diagnosis->lost_tokens[cause] > diagnosis->lost_tokens[diagnosis->verdict])
            diagnosis->verdict = cause;
    diagnosis->lost_tokens[VERDICT_FIRST_SEEN] = (uint32_t)(prompt - ladder.charged);
    return *diagnosis;
}
