#include "proto/key_chain.h"

#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { SMALL_BLOCK_BYTES = 64, BLOCKS_MIN = 32 };

uint64_t key_hash(const void *data, size_t len, uint64_t seed)
{
    return XXH3_64bits_withSeed(data, len, seed);
}

/* XXH3 is twice as fast on two halves, which miss the set-up that it needs past 240 bytes. */
__attribute__((flatten)) static uint64_t hash_full_block(const char *bytes)
{
    enum { HALF = KEY_BLOCK_BYTES / 2 };
    return XXH3_64bits(bytes, HALF) + XXH3_64bits_withSeed(bytes + HALF, HALF, 1);
}

static void add_block(struct key_chain *chain, const char *bytes, size_t len)
{
    struct key *key = chain->key;
    if (key->count == KEY_BLOCKS_MAX)
        return;
    if (key->count == key->capacity) {
        size_t capacity = MAX(4 * key->capacity, (size_t)BLOCKS_MIN);
        struct key_block *blocks = realloc(key->blocks, capacity * sizeof *blocks);
        if (!blocks) {
            chain->failed = true;
            return;
        }
        key->blocks = blocks;
        key->capacity = capacity;
    }
    /* Hashed apart and then folded in, so that one block need not wait for the last. */
    uint64_t alone = len == KEY_BLOCK_BYTES ? hash_full_block(bytes) : XXH3_64bits(bytes, len);
    chain->hash = (chain->hash ^ chain->hash >> 29) * XXH_PRIME64_1 + alone;
    chain->print = 31 * chain->print + alone;
    key->blocks[key->count++] = (struct key_block){.hash = chain->hash,
                                                   .end = (uint32_t)MIN(chain->weight, UINT32_MAX),
                                                   .part = chain->part,
                                                   .reply = chain->reply};
    if (chain->block_bytes < KEY_BLOCK_BYTES)
        chain->block_bytes = MIN(MAX(chain->weight, chain->block_bytes), (size_t)KEY_BLOCK_BYTES);
}

static void flush(struct key_chain *chain)
{
    if (chain->staged_bytes)
        add_block(chain, chain->staged, chain->staged_bytes);
    chain->staged_bytes = 0;
}

void key_chain_begin(struct key_chain *chain, struct key *key)
{
    *key = (struct key){.blocks = key->blocks,
                        .capacity = key->capacity,
                        .outline = key->outline,
                        .spelling = key->spelling};
    if (key->spelling)
        buf_clear(key->spelling);
    if (key->outline)
        key_outline_clear(key->outline);
    *chain = (struct key_chain){.key = key, .part = KEY_PART_TOOLS, .block_bytes = KEY_BLOCK_BYTES};
}

void key_chain_set_scope(struct key_chain *chain, uint64_t scope)
{
    chain->hash = chain->key->scope = scope;
}

void key_chain_begin_part(struct key_chain *chain, uint32_t part, bool reply)
{
    flush(chain);
    chain->part = part;
    chain->reply = reply;
    chain->replied |= reply;
}

void key_chain_end_field(struct key_chain *chain, enum key_field_kind kind)
{
    flush(chain);
    if (chain->key->outline)
        key_outline_add_field(chain->key->outline,
                              (struct key_field){.print = chain->print >> 36,
                                                 .kind = kind,
                                                 .reply = chain->reply,
                                                 .end = (uint32_t)MIN(chain->weight, UINT32_MAX)});
    chain->print = 0;
}

void key_chain_start_small(struct key_chain *chain)
{
    chain->block_bytes = SMALL_BLOCK_BYTES;
}

static void put_bytes(struct key_chain *chain, struct str bytes)
{
    while (bytes.len) {
        size_t taken = MIN(bytes.len, chain->block_bytes - chain->staged_bytes);
        chain->weight += taken;
        if (taken == chain->block_bytes) {
            add_block(chain, bytes.data, taken);
        } else {
            memcpy(chain->staged + chain->staged_bytes, bytes.data, taken);
            chain->staged_bytes += taken;
            if (chain->staged_bytes == chain->block_bytes)
                flush(chain);
        }
        bytes = str_skip(bytes, taken);
    }
}

void key_chain_put(struct key_chain *chain, struct str bytes)
{
    struct key *key = chain->key;
    size_t first = key->count;
    put_bytes(chain, bytes);
    if (key->spelling)
        buf_put(key->spelling, bytes);
    if (bytes.len < KEY_LONG_TEXT_BYTES || !key->outline || chain->reply)
        return;
    enum key_zone zone = chain->part == KEY_PART_TOOLS ? KEY_ZONE_TOOLS
                         : chain->replied              ? KEY_ZONE_TURNS
                                                       : KEY_ZONE_OPENING;
    key_outline_add_text(key->outline, key, bytes, zone, (uint32_t)(chain->weight - bytes.len),
                         first);
}

int key_chain_end(struct key_chain *chain, size_t unkeyed_weight)
{
    flush(chain);
    buf_free(&chain->respelt);
    chain->key->weight = (uint32_t)MIN(chain->weight + unkeyed_weight, UINT32_MAX);
    if (chain->failed)
        chain->key->count = 0;
    return chain->failed ? -1 : 0;
}
