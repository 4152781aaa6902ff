/* A back end that fails the running test when the engine breaks the rules of backend.h.
 *
 * A token's "KV" is a hash of the scope and all tokens up to it, and an output is a hash of all the
 * KV that the step finds in the span's pages. So any stale, foreign or misplaced page changes the
 * answer. Copies are carried out late, a random number at a time. */
#pragma once

#include "worker/engine/engine.h"

enum { CHECKER_VOCAB = 4, CHECKER_STEP_US = 1000 };

struct checker {
    struct backend backend;
    const struct engine_request *requests;
    size_t request_count;
    uint64_t random;
    uint32_t copies_a_poll_max; /* 0 holds all copies back */
    bool fail_steps, fail_copies;
    uint64_t saves, loads;

    uint64_t (*device)[PAGE_TOKENS], (*host)[PAGE_TOKENS];
    struct backend_copy *copies;
    size_t copy_count, copies_done;
};

/* Every request that is submitted must be one of `requests`. */
struct checker *checker_new(const struct backend_limits *limits, uint64_t seed,
                            const struct engine_request *requests, size_t request_count);

/* Writes the answer that no cache, batch or preemption may change. Returns its length. */
uint32_t checker_answer(const struct engine_request *request, uint32_t count, int32_t eos_token,
                        int32_t *answer);
