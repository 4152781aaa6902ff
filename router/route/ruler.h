/* Turns a place in a key into a count of the engine's tokens.
 *
 * Bytes per token differ several times over between English, code and Chinese, so a fleet's average
 * is too rough to predict a hit by. But each reply's usage says exactly how many tokens its prompt
 * and its answer had. The ruler keeps those notches, in fixed memory, and measures between them. */
#pragma once

#include "proto/key.h"

enum { RULER_NOTCHES = 1 << 18 };

/* A zeroed one is empty. A newer notch takes the place of an older one. */
struct ruler {
    struct notch {
        uint32_t tag, tokens;
    } notches[RULER_NOTCHES];
};

/* The tokens in the key's first `blocks`. `tokens_per_weight` serves where no notch is near. */
double ruler_measure(const struct ruler *ruler, const struct key *key, size_t blocks,
                     double tokens_per_weight);

/* Starts to load the notches near the key's end, which are the ones most often read. */
void ruler_prefetch(const struct ruler *ruler, const struct key *key);

/* A negative count of output is unknown. */
void ruler_note_reply(struct ruler *ruler, const struct key *key, int64_t prompt_tokens,
                      int64_t output_tokens);

/* The first `blocks` were expected to be cached as `expected_tokens`. This is how the length of a
 * prefix that never was a whole prompt, such as a system prompt, becomes known. */
void ruler_note_hit(struct ruler *ruler, const struct key *key, size_t blocks,
                    int64_t expected_tokens, int64_t cached_tokens);
