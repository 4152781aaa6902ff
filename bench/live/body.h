/* A workload's request as the JSON that an OpenAI-compatible endpoint takes. No I/O.
 *
 * Each of its tokens becomes a space and a common word of three letters. That is one token to the
 * usual tokenizers, and to the timing device, which counts four bytes as one. */
#pragma once

#include "bench/workload.h"
#include "common/buf.h"

enum { BODY_WORD_BYTES = 4 };

enum body_api { BODY_CHAT, BODY_COMPLETIONS };
/* Ending in null. */
extern const char *const body_api_names[];

struct body_style {
    enum body_api api;
    struct str model;
    bool ignore_eos;
    uint64_t salt; /* bodies with different salts share no prefix */
};

/* Appends `count` words. Those of one seed are the beginning of any more of them. */
void body_put_words(struct buf *out, uint64_t seed, size_t count);

/* Appends a request for a stream that ends with its usage. */
void body_write(struct buf *out, const struct workload *workload, size_t request,
                const struct body_style *style);

/* What an endpoint's tokenizer and chat template make of a body. */
struct token_cost {
    double base, per_word, per_message;
};

/* Shrinks the workload until every prompt and its answer fit in `context_tokens` at that cost.
 * Returns the factor, or 0 with `error` set. */
double body_fit(struct workload *workload, const struct token_cost *cost, uint32_t context_tokens,
                struct error *error);
