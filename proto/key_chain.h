/* Cuts a stream of bytes into a key's chained blocks. */
#pragma once

#include "proto/key_outline.h"

struct key_chain {
    struct key *key;
    uint64_t hash;
    uint64_t print;  /* of the present field's blocks alone */
    uint64_t weight; /* each byte adds one; the writer may add more */
    uint32_t part;
    bool reply, replied, failed; /* this part is a reply; it or an earlier one is */
    size_t block_bytes, staged_bytes;
    struct buf respelt;
    char staged[KEY_BLOCK_BYTES];
};

uint64_t key_hash(const void *data, size_t len, uint64_t seed);

void key_chain_begin(struct key_chain *chain, struct key *key);
/* Before anything is put. */
void key_chain_set_scope(struct key_chain *chain, uint64_t scope);
void key_chain_begin_part(struct key_chain *chain, uint32_t part, bool reply);
/* After each tool, system prompt and message, and between the pieces of their content. */
void key_chain_end_field(struct key_chain *chain, enum key_field_kind kind);
/* Blocks of 64, 64 and 128 bytes come first: a bare prompt has no message edges, and one of a
 * single KV page should still be found again when it has grown. */
void key_chain_start_small(struct key_chain *chain);
void key_chain_put(struct key_chain *chain, struct str bytes);

/* The same for one byte. Tags are half of all that is put. */
static inline void key_chain_put_byte(struct key_chain *chain, char byte)
{
    if (chain->staged_bytes + 1 >= chain->block_bytes || chain->key->spelling) {
        key_chain_put(chain, (struct str){&byte, 1});
        return;
    }
    chain->staged[chain->staged_bytes++] = byte;
    chain->weight++;
}

/* Returns 0, or -1 with an empty key when memory ran out. */
int key_chain_end(struct key_chain *chain, size_t unkeyed_weight);
