/* How long a worker takes, learnt from its replies.
 *
 *   time = delay + a * tokens + b * pairs + c * output tokens
 *
 * For n fresh tokens after m cached ones, tokens is n and pairs is n * (m + n/2), the work of
 * attention. The fit is least squares over recent samples, with no term negative. */
#pragma once

#include "common/base.h"

enum { COST_DELAY, COST_TOKEN, COST_PAIR, COST_OUTPUT, COST_TERMS };

/* What engines usually compute in one step, and so the unit in which backlog is judged. */
enum { COST_CHUNK_TOKENS = 2048 };

struct prefill {
    double tokens, pairs;
};

struct cost_sample {
    struct prefill prefill;
    bool delayed; /* timed from its dispatch, not from the end of the prefill ahead of it */
    double output_tokens;
    double elapsed_us;
};

struct cost {
    double us[COST_TERMS]; /* for one of each */
    uint64_t samples;
    double products[COST_TERMS][COST_TERMS], moments[COST_TERMS];
};

static inline struct prefill prefill_between(double cached_tokens, double prompt_tokens)
{
    double fresh = prompt_tokens - cached_tokens;
    return (struct prefill){fresh, fresh * (cached_tokens + fresh / 2)};
}

/* Loading a token from host memory against computing it: 48 GB/s against an H100's prefill. Slower
 * devices only make the tier a better bargain. */
constexpr double HOST_TOKEN_COST = 1.0 / 7;

static inline struct prefill prefill_with_host(double cached_tokens, double host_tokens,
                                               double prompt_tokens)
{
    struct prefill prefill = prefill_between(cached_tokens, prompt_tokens);
    prefill.tokens += host_tokens * HOST_TOKEN_COST;
    return prefill;
}

/* Until the first sample, times are only good for comparing with each other. */
void cost_init(struct cost *cost);
void cost_learn(struct cost *cost, const struct cost_sample *sample);

/* All of a sample's time, as the model has it. */
double cost_predict_us(const struct cost *cost, const struct cost_sample *sample);

/* The time that a prefill takes from the worker. The delay, which requests share, is not in it. */
static inline double cost_us(const struct cost *cost, struct prefill prefill)
{
    return cost->us[COST_TOKEN] * prefill.tokens + cost->us[COST_PAIR] * prefill.pairs;
}

/* The same as a count of tokens at the start of a prompt, which does not depend on speed. */
static inline double cost_work(const struct cost *cost, struct prefill prefill)
{
    return cost_us(cost, prefill) / cost->us[COST_TOKEN];
}

static inline double cost_chunk_us(const struct cost *cost)
{
    return cost->us[COST_TOKEN] * COST_CHUNK_TOKENS;
}
