/* Merges one word's bytes into tokens: the lowest rank first, and the leftmost among equals. */
#pragma once

#include "worker/text/vocab.h"

/* Working memory, and a cache of recent words for one vocabulary. One thread at a time. */
struct bpe;

/* Null when out of memory. */
struct bpe *bpe_new(const struct vocab *vocab);
void bpe_free(struct bpe *bpe);

/* Each scope looks for a word in a cache slot of its own. */
void bpe_set_scope(struct bpe *bpe, uint64_t scope);

/* Appends int32_t ids. Bytes that have no token are dropped, as `tokenizers` drops them. Running
 * out of memory marks `ids` as failed. */
void bpe_encode(struct bpe *bpe, struct str word, struct buf *ids);
