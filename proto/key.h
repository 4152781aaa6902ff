/* A request's prompt as a chain of hashes, made without a tokenizer.
 *
 *   scope | tools          | system   | messages[0]    | messages[1] ...
 *   seed    [256][256][90]   [256][7]   [256][256][31]   [140]
 *
 * The prompt is spelt in one canonical way, whatever its JSON looked like, and cut into blocks of
 * up to KEY_BLOCK_BYTES. Each tool, message and piece of content starts a block, so a
 * conversation's key is a prefix of its next turn's, however short the turns. A block's hash covers
 * all before it and the scope: model, cache salt and template options. A key is a hint: a wrong one
 * costs a prefill, never a wrong answer. */
#pragma once

#include "common/buf.h"
#include "common/jread.h"
#include "proto/api.h"

enum {
    KEY_BLOCK_BYTES = 256,
    KEY_BLOCKS_MAX = 32768, /* 8 MiB of text; the rest of a prompt is only weighed */
    KEY_TOKEN_WEIGHT = 4,   /* of a token id; also the guess for text before any is measured */
};

enum { KEY_PART_TOOLS, KEY_PART_SYSTEM, KEY_PART_MESSAGES };

struct key_block {
    uint64_t hash;
    /* The prompt's weight through this block: bytes of text, and a flat figure for each medium. */
    uint32_t end;
    uint32_t part : 31; /* KEY_PART_MESSAGES + i for messages[i]; a bare prompt is messages[0] */
    uint32_t reply : 1; /* an assistant's turn, so perhaps cached when it was generated */
};

/* A zeroed key is empty. */
struct key {
    struct key_block *blocks;
    size_t count, capacity;
    uint64_t scope;
    /* The whole request's: above the last block's end in a batch, where only the first is keyed. */
    uint32_t weight;
    bool token_ids;              /* the weight is exactly KEY_TOKEN_WEIGHT a token */
    struct key_outline *outline; /* optional, and the caller's: each build fills it in */
    struct buf *spelling;        /* likewise; the bytes that were hashed */
};

/* Replaces what `key` held. Takes any JSON, since validating is the engine's job. Returns 0, or -1
 * when out of memory. */
int key_build(struct key *key, enum api api, const struct jvalue *body);
/* The key that the body will have once `salt` has replaced its own cache_salt. */
int key_build_salted(struct key *key, enum api api, const struct jvalue *body, struct str salt);
/* Keeps the first few blocks, the last of each part, and every eighth: enough for an engine that
 * does not say which blocks it holds, at a fraction of the index's work. A thinned key is still a
 * prefix of its next turn's. */
void key_thin(struct key *key);
/* Gives back its and its outline's spare room, which would be much of an open stream's memory. */
void key_shrink(struct key *key);
void key_free(struct key *key);
