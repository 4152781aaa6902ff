#include <math.h>

#include "router/route/state.h"

enum {
    /* Until the fleet has this many samples, none waits for the true counts at its reply's end. */
    EARLY_SAMPLES = 16,
    RATIO_MEMORY_REPLIES = 256,
    ANSWER_MEMORY_REPLIES = 4,
    HIT_SLACK_TOKENS = 32, /* a hit ends on a page, and a message on a few template tokens */
};

/* A reply outside these was not costed as text, or is wrong. */
constexpr double TOKENS_PER_WEIGHT_MIN = 1.0 / 64;
constexpr double TOKENS_PER_WEIGHT_MAX = 4.0;

static int64_t measure(const struct route *route, const struct route_request *request,
                       uint32_t blocks)
{
    return llround(ruler_measure(&route->ruler, request->key, blocks,
                                 group_tokens_per_weight(request->group, request->key)));
}

static void predict(struct route *route, struct route_request *request, const struct choice *choice)
{
    request->prompt_tokens = llround(choice->prompt_tokens);
    request->best_tokens = request->cached_tokens = measure(route, request, choice->cached_blocks);
    request->best_blocks = choice_best_blocks(route, request, choice, &request->detour);
    if (request->best_blocks > choice->cached_blocks)
        request->best_tokens =
            MAX(measure(route, request, request->best_blocks), request->cached_tokens);
    if (request->best_tokens == request->cached_tokens)
        request->detour = ROUTE_DETOUR_NONE;
}

void request_send(struct route *route, struct route_request *request, const struct choice *choice,
                  int64_t now_us)
{
    struct route_group *group = request->group;
    struct worker *worker = &route->workers[choice->worker];
    struct ticket *ticket = &request->ticket;
    const struct key *key = request->key;

    predict(route, request, choice);
    request->worker = choice->worker;
    request->tried[request->tries++] = worker->engine;
    ticket->item.prefill = choice->prefill;
    ticket->matched_blocks = choice->matched_blocks;
    ticket->hopes_for_more = choice->hoped_tokens > choice->cached_tokens;
    ticket->host_tokens = choice->host_tokens;
    ticket->pinned_tokens = request->prefills ? llround(choice->pinned_tokens) : 0;
    ticket->incarnation = worker->incarnation;
    group->turn++;
    worker_send(worker, request, now_us);
    fleet_refresh(route, choice->worker, now_us);
    if (!request->prefills)
        return;

    /* Written now, so that the rest of a burst on a new prefix finds it. */
    worker->tokens_per_weight = group_tokens_per_weight(group, key);
    const struct index_scale scale = {&route->ruler, worker->tokens_per_weight};
    struct slots *slots = route->slots[choice->worker];
    if (slots)
        slots_set_answers_return(slots, group->answers_lost < 0.5);
    ticket->slots_call = slots ? slots_begin(slots, key, &scale, true) : 0;
    ticket->question = index_ask(route->index, choice->worker, key, &scale);
    ticket->tokens_per_weight = scale.tokens_per_weight;
    ticket->epoch = index_epoch(route->index, choice->worker);
    index_write(route->index, choice->worker, key, &scale, 0);
    if (ticket->branches || choice->is_new)
        fleet_count_conversation(route, group, choice->worker);
}

size_t route_blocks_held_before(const struct route_request *request)
{
    return request->ticket.matched_blocks;
}

void route_first_token(struct route *route, struct route_request *request, int64_t now_us)
{
    if (request->ticket.state != TICKET_SENT || !request->streams)
        return;
    struct worker *worker = &route->workers[request->worker];
    worker_first_token(worker, request, now_us);
    if (request->prefills && route->cost.samples < EARLY_SAMPLES)
        cost_learn(&route->cost, &request->ticket.sample);
    fleet_refresh(route, request->worker, now_us);
}

static bool is_plausible(const struct key *key, double prompt_tokens)
{
    return prompt_tokens >= key->weight * TOKENS_PER_WEIGHT_MIN &&
           prompt_tokens <= key->weight * TOKENS_PER_WEIGHT_MAX;
}

static void learn_ratio(struct route_group *group, const struct key *key, double prompt_tokens)
{
    if (key->token_ids || !is_plausible(key, prompt_tokens))
        return;
    double kept = 1 - 1.0 / RATIO_MEMORY_REPLIES;
    group->measured_tokens = kept * group->measured_tokens + prompt_tokens;
    group->measured_weight = kept * group->measured_weight + key->weight;
}

static void learn_cost(struct route *route, const struct route_request *request,
                       const struct route_result *result, int64_t now_us)
{
    const struct ticket *ticket = &request->ticket;
    struct cost_sample sample = ticket->sample;
    if (ticket->state != TICKET_ANSWERING)
        sample = (struct cost_sample){
            .prefill = ticket->item.prefill,
            .delayed = true,
            .output_tokens = (double)MIN(MAX(result->output_tokens, 0), UINT32_MAX),
            .elapsed_us = (double)(now_us - ticket->sent_us) - ticket->backlog_us,
        };
    /* In the prediction's tokens, since those are what the model will be asked about. */
    if (result->prompt_tokens > 0 && result->cached_tokens >= 0) {
        double prompt = (double)request->prompt_tokens;
        double cached =
            prompt * MIN((double)result->cached_tokens / (double)result->prompt_tokens, 1);
        sample.prefill = prefill_with_host(cached, MIN(ticket->host_tokens, cached), prompt);
    }
    worker_learn(&route->workers[request->worker], &route->cost, &sample);
}

static void learn_lengths(struct route *route, const struct route_request *request,
                          const struct route_result *result)
{
    struct route_group *group = request->group;
    const struct key *key = request->key;
    uint32_t matched = request->ticket.matched_blocks, answered = through_answer(key, matched);
    double cached = (double)result->cached_tokens, ratio = group_tokens_per_weight(group, key);

    /* A template that rewrites earlier answers, as by dropping their reasoning, never hits them. */
    if (answered > matched) {
        double from = ruler_measure(&route->ruler, key, matched, ratio);
        double to = ruler_measure(&route->ruler, key, answered, ratio);
        if (to - from >= 2 * HIT_SLACK_TOKENS && cached >= from - HIT_SLACK_TOKENS)
            group->answers_lost +=
                ((cached < (from + to) / 2) - group->answers_lost) / ANSWER_MEMORY_REPLIES;
    } else if (!request->ticket.hopes_for_more) {
        ruler_note_hit(&route->ruler, key, matched, request->cached_tokens, result->cached_tokens);
    }
    ruler_note_reply(&route->ruler, key, result->prompt_tokens, result->output_tokens);
}

static void update_index(struct route *route, const struct route_request *request,
                         const struct route_result *result)
{
    const struct ticket *ticket = &request->ticket;
    const struct worker *worker = &route->workers[request->worker];
    const struct key *key = request->key;
    const struct index_scale scale = {&route->ruler, ticket->tokens_per_weight};
    if (ticket->incarnation != worker->incarnation)
        return;
    bool was_computed = result->outcome == ROUTE_SERVED ||
                        (result->outcome == ROUTE_CANCELLED && !ticket->item.pending);
    if (ticket->slots_call)
        slots_end(route->slots[request->worker], ticket->slots_call, key, &scale,
                  &(struct slots_reply){was_computed, result->prompt_tokens, result->cached_tokens,
                                        result->output_tokens});
    if (!was_computed) {
        index_retract(route->index, request->worker, key, &scale, ticket->matched_blocks);
        return;
    }
    if (result->outcome == ROUTE_SERVED && result->prompt_tokens > 0 && result->cached_tokens >= 0)
        index_answer(route->index, request->worker, &ticket->question,
                     (double)result->cached_tokens * KEY_TOKEN_WEIGHT);
    /* An engine ages a prompt from when it lets go of it, and keeps the output too. */
    double extra_tokens = (double)MIN(MAX(result->output_tokens, 0), UINT32_MAX);
    if (is_plausible(key, (double)result->prompt_tokens))
        extra_tokens += (double)result->prompt_tokens -
                        ruler_measure(&route->ruler, key, key->count, scale.tokens_per_weight);
    int64_t extra_weight = (int64_t)(extra_tokens * KEY_TOKEN_WEIGHT);
    if (!index_extend(route->index, request->worker, ticket->epoch, extra_weight))
        index_write(route->index, request->worker, key, &scale, extra_weight);
}

static void finish_sent(struct route *route, struct route_request *request,
                        const struct route_result *result, int64_t now_us)
{
    if (request->prefills)
        update_index(route, request, result);
    if (request->prefills && result->outcome == ROUTE_SERVED) {
        learn_cost(route, request, result, now_us);
        learn_lengths(route, request, result);
        if (result->prompt_tokens > 0)
            learn_ratio(request->group, request->key, (double)result->prompt_tokens);
    }
    worker_release(&route->workers[request->worker], request, now_us);
    fleet_refresh(route, request->worker, now_us);
}

void route_finish(struct route *route, struct route_request *request,
                  const struct route_result *result, int64_t now_us)
{
    struct ticket *ticket = &request->ticket;
    switch (ticket->state) {
    case TICKET_NONE:
        return;
    case TICKET_QUEUED:
    case TICKET_PARKED:
        schedule_withdraw(route, request, now_us);
        break;
    case TICKET_SENT:
    case TICKET_ANSWERING:
        finish_sent(route, request, result, now_us);
        break;
    case TICKET_STRANDED:
        break;
    }
    list_remove(&ticket->link);
    ticket->state = TICKET_NONE;
    request->group->requests--;
    fleet_reap_group(request->group);
}
