/* Ties the blocks of a router's key to the tokens where their text ends.
 *
 *   key      [  ][  ][ ]      [  ][  ][  ][]        weights
 *                      \                    \       exact at each edge, in proportion between
 *   prompt   <system>....<end><user>.........<end>  bytes, and from those tokens */
#pragma once

#include "proto/key.h"
#include "worker/engine/engine.h"

/* Where a message's text ends in the prompt, if that is known. */
constexpr size_t PLACE_NO_EDGE = SIZE_MAX;

struct place_prompt {
    size_t bytes;
    const size_t *edges; /* one for each message: a byte of the prompt, or PLACE_NO_EDGE */
    size_t edge_count;
    uint32_t token_count;
    const uint32_t *offsets; /* where each token starts; null if all are `token_bytes` long */
    uint32_t token_bytes;
    size_t system_edge; /* of a system prompt that is no message; 0 if there is none */
};

/* Appends a struct engine_mark for each block. */
void place_marks(const struct key *key, const struct place_prompt *prompt, struct buf *marks);

/* How many tokens start before that byte. */
uint32_t place_tokens_before(const struct place_prompt *prompt, size_t byte);
