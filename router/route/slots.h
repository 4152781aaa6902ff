/* Mirrors llama.cpp's server, which keeps whole prompts and shares nothing between them.
 *
 *   call --> the idle slot that starts most like it, or else the least recently used
 *                 | saved, unless half of it is reused          ^ a better match moves back
 *                 v                                             |
 *            host memory, first in and first out  --------------+
 *
 * A hit is what that one slot then has in common with the call, so a conversation can miss although
 * its last turn is in memory, and can overwrite another with the same system prompt.
 *
 * The server does not publish the flags that steer this. One mirror runs for each usual choice of
 * them, and the one that replies have lately contradicted least is believed. Keys are borrowed for
 * the call. */
#pragma once

#include "router/route/index.h"

enum { SLOTS_MAX = 256 };

struct slots;

/* For 1 to SLOTS_MAX slots. Null when out of memory. */
struct slots *slots_new(uint32_t count);
/* These two take null, which has no slots. */
void slots_free(struct slots *slots);
uint32_t slots_count(const struct slots *slots);
/* The server has restarted, perhaps with other flags. */
void slots_reset(struct slots *slots);

/* Whether an answer comes back in the next turn as the tokens that were generated. */
void slots_set_answers_return(struct slots *slots, bool answers_return);

/* What the call would hit if it were sent now. It may hope for whatever was lately sent. */
struct index_match slots_match(const struct slots *slots, const struct key *key,
                               const struct index_scale *scale);

/* Returns the number by which to end the call. One that `is_awaited` keeps its slot until then. */
uint64_t slots_begin(struct slots *slots, const struct key *key, const struct index_scale *scale,
                     bool is_awaited);

/* A negative count is unknown. */
struct slots_reply {
    bool was_computed; /* if not, the slot keeps only the call's hit */
    int64_t prompt_tokens, cached_tokens, output_tokens;
};

void slots_end(struct slots *slots, uint64_t number, const struct key *key,
               const struct index_scale *scale, const struct slots_reply *reply);
