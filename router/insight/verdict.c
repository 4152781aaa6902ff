#include "router/insight/verdict.h"

enum {
    /* A hit ends on a page, and a message on a few template tokens. */
    LOSS_TOKENS_MIN = 32,
    LOSS_SHARE_DIVISOR = 32,
};

/* A prediction is an estimate, made without a tokenizer. */
#define DELIVERED_SHARE_MIN 0.75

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

int64_t verdict_least_loss(int64_t prompt_tokens)
{
    return MAX(prompt_tokens / LOSS_SHARE_DIVISOR, LOSS_TOKENS_MIN);
}

static void climb(struct ladder *ladder, int64_t tokens, bool applies, enum cache_verdict cause)
{
    tokens = MIN(tokens, ladder->prompt);
    if (applies && tokens - ladder->expected >= ladder->least_loss) {
        ladder->diagnosis.lost_tokens[cause] += (uint32_t)(tokens - ladder->charged);
        ladder->charged = tokens;
    }
    ladder->expected = MAX(ladder->expected, tokens);
}

/* The lower density of the two prompts, since either may have denser text that is not common. */
static int64_t tokens_of(const struct evidence *evidence, const struct kin *kin, uint32_t weight)
{
    return (int64_t)(weight *
                     MIN(evidence->sighting.tokens_per_weight, kin->sighting.tokens_per_weight));
}

/* A conversation's turn, of which some worker had all before it, leaves nothing to explain. */
static bool follows_cached_turn(const struct route_request *request)
{
    size_t previous = history_previous_turn(request->key);
    return previous && request->best_blocks >= previous;
}

/* Returns whether the prompt begins with the whole of an earlier one. */
static bool climb_by_history(struct ladder *ladder, const struct evidence *evidence,
                             const struct history *history, const struct route *route)
{
    const struct route_request *request = evidence->request;
    const struct key *key = request->key;
    struct kindred kindred = history_find(history, key, evidence->api, &evidence->sighting);

    const struct kin *seen = &kindred.longest_shared;
    uint32_t seen_weight =
        seen->overlap.shared + (seen->overlap.continues ? seen->overlap.answer : 0);
    bool is_gone = request->best_blocks < key->count &&
                   key->blocks[request->best_blocks].end <= seen->overlap.shared;
    if (is_gone)
        climb(ladder, tokens_of(evidence, seen, seen_weight), true,
              route_worker_losses(route, seen->sighting.worker) == seen->sighting.worker_losses
                  ? VERDICT_EVICTED
                  : VERDICT_WORKER_LOST);

    const struct kin *changed = &kindred.most_reusable;
    int64_t reusable = MIN(tokens_of(evidence, changed, kin_reusable(changed)), ladder->prompt);
    climb(ladder, reusable,
          tokens_of(evidence, changed, changed->overlap.moved + changed->overlap.answer) >=
              ladder->least_loss,
          VERDICT_PROMPT_CHANGED);
    if (ladder->diagnosis.lost_tokens[VERDICT_PROMPT_CHANGED]) {
        ladder->diagnosis.changed_at = changed->overlap.place;
        ladder->diagnosis.reusable_tokens = (uint32_t)reusable;
        ladder->diagnosis.changed_from = changed->sighting.number;
    }
    return seen->overlap.continues;
}

struct diagnosis verdict_reach(const struct evidence *evidence, const struct history *history,
                               const struct route *route)
{
    const struct route_request *request = evidence->request;
    int64_t prompt = evidence->prompt_tokens, predicted = MIN(request->cached_tokens, prompt);
    int64_t cached = evidence->delivered_tokens < 0 ? predicted : evidence->delivered_tokens;
    struct ladder ladder = {.prompt = prompt,
                            .least_loss = verdict_least_loss(prompt),
                            .charged = cached,
                            .expected = cached};

    climb(&ladder, predicted, (double)cached < DELIVERED_SHARE_MIN * (double)predicted,
          VERDICT_ENGINE_MISSED);
    climb(&ladder, request->best_tokens, true,
          request->detour == ROUTE_DETOUR_DOWN ? VERDICT_WORKER_LOST : VERDICT_ROUTED_AWAY);
    bool continues = follows_cached_turn(request);
    if (!continues && prompt - ladder.expected >= ladder.least_loss)
        continues = climb_by_history(&ladder, evidence, history, route);

    struct diagnosis *diagnosis = &ladder.diagnosis;
    bool hit = cached && (continues || 2 * cached >= prompt);
    diagnosis->verdict = hit ? VERDICT_HIT : VERDICT_FIRST_SEEN;
    for (enum cache_verdict cause = VERDICT_PROMPT_CHANGED; cause < VERDICT_COUNT; cause++)
        if (diagnosis->lost_tokens[cause] > diagnosis->lost_tokens[diagnosis->verdict])
            diagnosis->verdict = cause;
    diagnosis->lost_tokens[VERDICT_FIRST_SEEN] = (uint32_t)(prompt - ladder.charged);
    return *diagnosis;
}
