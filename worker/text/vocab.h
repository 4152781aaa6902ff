/* The tokens of a byte-level BPE model, and the merges between them. */
#pragma once

#include "common/jread.h"

enum { VOCAB_TOKENS_MAX = 4 * 1024 * 1024 };

struct vocab_token {
    uint32_t start, len; /* in `bytes` */
    bool special;
};

struct vocab_merge {
    int32_t left, right;
    int32_t merged;
    uint32_t rank; /* from 1, so that a zeroed slot is free */
};

/* Zeroed before vocab_load(). Both tables use open addressing and are at most half full. */
struct vocab {
    struct buf bytes;
    struct buf tokens;  /* struct vocab_token, by id */
    uint32_t *by_bytes; /* id + 1 of the model's tokens; added ones are not in it */
    struct vocab_merge *merges;
    size_t by_bytes_mask, merges_mask;
    int32_t of_byte[256]; /* -1 where the model has no token for a byte */
    bool ignore_merges;   /* a word that is a token stays whole */
};

/* `model` is that member of tokenizer.json. Call vocab_free() whether or not it succeeds. */
int vocab_load(struct vocab *vocab, const struct jvalue *model, struct error *error);
void vocab_free(struct vocab *vocab);

/* Gives an added token its id: the model's if it has that spelling, or else the next. An `id` of -1
 * asks for that one; any other must be it. Returns the id or -1. */
int32_t vocab_add(struct vocab *vocab, struct str spelling, int64_t id, struct error *error);

/* The model's token for these bytes, or -1. */
int32_t vocab_find(const struct vocab *vocab, struct str bytes);

static inline uint32_t vocab_size(const struct vocab *vocab)
{
    return (uint32_t)(vocab->tokens.len / sizeof(struct vocab_token));
}

static inline struct vocab_token *vocab_token(const struct vocab *vocab, int32_t id)
{
    return (struct vocab_token *)vocab->tokens.data + id;
}

static inline struct str vocab_bytes(const struct vocab *vocab, int32_t id)
{
    const struct vocab_token *token = vocab_token(vocab, id);
    return (struct str){vocab->bytes.data + token->start, token->len};
}

/* The pair's slot, whose rank is 0 if they do not merge. */
static inline struct vocab_merge *vocab_merge(const struct vocab *vocab, int32_t left,
                                              int32_t right)
{
    size_t slot = (((uint64_t)left << 32 | (uint32_t)right) * UINT64_C(0x9e3779b97f4a7c15)) >> 40;
    for (;; slot++) {
        struct vocab_merge *merge = &vocab->merges[slot & vocab->merges_mask];
        if (!merge->rank || (merge->left == left && merge->right == right))
            return merge;
    }
}
