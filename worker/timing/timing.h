/* A back end for benchmarks that does no arithmetic. Its steps last as long as those of a model of
 * Llama 8B's shape, in bf16, on one H100.
 *
 * It never sleeps and reads no clock: a step returns at once with its duration, and the caller
 * waits that long on a real clock or advances a virtual one. */
#pragma once

#include "worker/model/backend.h"

enum {
    TIMING_POOL_TOKENS = 420000, /* when `pool_pages` is 0 */
    TIMING_CONTEXT_TOKENS = 131072,
    TIMING_PAGE_BYTES = PAGE_TOKENS * 131072, /* of modelled KV; none is allocated */
    /* Generated tokens follow from the last token and its position. They are the codes of the
     * letters a to z, so with an end-of-sequence token outside this range none ends an answer. */
    TIMING_TOKEN_FIRST = 'a',
    TIMING_TOKEN_LAST = 'z',
};

/* Steps and copies run `speed` times as fast as the H100's. Any token that is not negative is in
 * the vocabulary, and there are no logits. Free it with its free(). Null when out of memory. */
struct backend *timing_new(const struct backend_limits *limits, double speed);
