/* Splits a request into its question, which may be put in other words, and all the rest, which must
 * be equal for an answer to be used again. No I/O. */
#pragma once

#include "common/jread.h"
#include "proto/api.h"
#include "router/semantic/wording.h"

enum { SEMANTIC_CONTEXT_BYTES = 32 };

struct semantic_question {
    /* Covers the question's signs too. SHA-256, since a collision would give one tenant another's
     * answer. */
    uint8_t context[SEMANTIC_CONTEXT_BYTES];
    struct buf spelt; /* as it would stand between a JSON string's quotes; the caller frees it */
    struct wording_word words[WORDING_WORDS_MAX];
    size_t word_count;
};

/* `asker` is whatever else must be equal, such as the tenant. False if the call cannot be answered
 * from the cache: it must be for one answer in text, on chat or messages, and end with a user's
 * message that is all text, of 1 to `bytes_max` bytes. */
bool semantic_question_read(struct semantic_question *question, enum api api,
                            const struct jvalue *body, struct str asker, size_t bytes_max);
