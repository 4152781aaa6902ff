#include "router/route/cost.h"

enum {
    MEMORY_SAMPLES = 128,
    SWEEPS = 24,
    SAMPLES_BEFORE_CLIPPING = 4,
    /* Once there are many samples one more moves the fit little, and solving is the dear part. */
    SAMPLES_ALWAYS_SOLVED = 64,
    SAMPLES_PER_SOLVE = 16,
};

/* The context at which attention costs as much as the rest of a token. It belongs to a model's
 * shape, not to a device's speed: the usual value steadies the fit while prompts are all alike. */
constexpr double PARITY_TOKENS = 32768.0;
constexpr double PARITY_TOKENS_MIN = 1024.0;
constexpr double PARITY_TOKENS_MAX = 262144.0;

/* Keeps ratios finite for a worker whose time does not depend on the prompt. */
constexpr double TOKEN_US_MIN = 1e-3;
/* One stall may not count as more than this many times its prediction. */
constexpr double SURPRISE_MAX = 4.0;

void cost_init(struct cost *cost)
{
    *cost = (struct cost){.us = {[COST_TOKEN] = 1, [COST_PAIR] = 1 / PARITY_TOKENS}};
}

static double clamp_term(const double us[COST_TERMS], int term, double value)
{
    if (term == COST_PAIR)
        return MIN(MAX(value, us[COST_TOKEN] / PARITY_TOKENS_MAX),
                   us[COST_TOKEN] / PARITY_TOKENS_MIN);
    return MAX(value, term == COST_TOKEN ? TOKEN_US_MIN : 0);
}

/* Coordinate descent from the last solution. The token term goes first, so that it takes whatever
 * the samples cannot tell apart. */
static void solve(struct cost *cost)
{
    /* As if one prompt of a chunk had shown the usual shape. */
    static const double shape[COST_TERMS] = {[COST_TOKEN] = -1, [COST_PAIR] = PARITY_TOKENS};
    double products[COST_TERMS][COST_TERMS];
    for (int i = 0; i < COST_TERMS; i++)
        for (int j = 0; j < COST_TERMS; j++)
            products[i][j] = cost->products[i][j] + shape[i] * shape[j] * COST_CHUNK_TOKENS / 8;

    for (int step = COST_TOKEN; step < COST_TOKEN + SWEEPS * COST_TERMS; step++) {
        int term = step % COST_TERMS;
        if (products[term][term] <= 0)
            continue;
        double rest = cost->moments[term];
        for (int other = 0; other < COST_TERMS; other++)
            rest -= other == term ? 0 : products[term][other] * cost->us[other];
        cost->us[term] = clamp_term(cost->us, term, rest / products[term][term]);
    }
}

double cost_predict_us(const struct cost *cost, const struct cost_sample *sample)
{
    return cost->us[COST_DELAY] * sample->delayed + cost_us(cost, sample->prefill) +
           cost->us[COST_OUTPUT] * sample->output_tokens;
}

void cost_learn(struct cost *cost, const struct cost_sample *sample)
{
    const double terms[COST_TERMS] = {sample->delayed, sample->prefill.tokens,
                                      sample->prefill.pairs, sample->output_tokens};
    double elapsed_us = MAX(sample->elapsed_us, 0);
    if (cost->samples++ >= SAMPLES_BEFORE_CLIPPING)
        elapsed_us =
            MIN(elapsed_us, SURPRISE_MAX * (cost_predict_us(cost, sample) + cost_chunk_us(cost)));

    /* Errors grow with size. A whole reply's time says less about its prefill than a first token.
     */
    double weight =
        1 / (COST_CHUNK_TOKENS + sample->prefill.tokens + sample->prefill.pairs / PARITY_TOKENS +
             sample->output_tokens * COST_CHUNK_TOKENS / 8);
    double kept = 1 - 1.0 / MEMORY_SAMPLES;
    for (int i = 0; i < COST_TERMS; i++) {
        cost->moments[i] = kept * cost->moments[i] + weight * terms[i] * elapsed_us;
        for (int j = 0; j < COST_TERMS; j++)
            cost->products[i][j] = kept * cost->products[i][j] + weight * terms[i] * terms[j];
    }
    if (cost->samples < SAMPLES_ALWAYS_SOLVED || cost->samples % SAMPLES_PER_SOLVE == 0)
        solve(cost);
}
