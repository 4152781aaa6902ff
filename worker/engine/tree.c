#include "worker/engine/tree.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { TOKENS_BYTES = PAGE_TOKENS * sizeof(int32_t) };

int tree_init(struct tree *tree, size_t capacity, unsigned hash_bits_dropped)
{
    size_t buckets = 1;
    while (buckets < capacity / 2)
        buckets *= 2;
    *tree = (struct tree){
        .pages = calloc(capacity, sizeof(*tree->pages)),
        .capacity = capacity,
        .buckets = calloc(buckets, sizeof(*tree->buckets)),
        .bucket_mask = buckets - 1,
        .hash_mask = hash_bits_dropped < 64 ? UINT64_MAX >> hash_bits_dropped : 0,
    };
    return tree->pages && tree->buckets ? 0 : -1;
}

void tree_destroy(struct tree *tree)
{
    free(tree->pages);
    free(tree->buckets);
}

static uint64_t chain_hash(const struct tree *tree, const struct page *parent,
                           const int32_t *tokens, const uint8_t *scope)
{
    /* Or the tenants that follow a public prefix with the same words would share a bucket. */
    uint64_t seed;
    memcpy(&seed, scope, sizeof(seed));
    seed += parent ? parent->hash : 0;
    return XXH3_64bits_withSeed(tokens, TOKENS_BYTES, seed) & tree->hash_mask;
}

/* The scope comes first, so that no time depends on another scope's tokens. */
static bool holds(const struct page *page, const int32_t *tokens, const uint8_t *scope)
{
    return memcmp(page->scope, scope, ENGINE_SCOPE_BYTES) == 0 &&
           memcmp(page->tokens, tokens, TOKENS_BYTES) == 0;
}

struct page *tree_find(const struct tree *tree, const struct page *parent, const int32_t *tokens,
                       const uint8_t *scope)
{
    if (parent && parent->heir && holds(parent->heir, tokens, scope))
        return parent->heir;
    if (parent && parent->children == (parent->heir ? 1 : 0))
        return nullptr;
    uint64_t hash = chain_hash(tree, parent, tokens, scope);
    struct page *page = tree->buckets[hash & tree->bucket_mask];
    while (page && !(page->hash == hash && page->parent == parent && holds(page, tokens, scope)))
        page = page->next;
    return page;
}

struct page *tree_add(struct tree *tree, struct page *parent, const int32_t *tokens,
                      const uint8_t *scope)
{
    struct page *page = tree->spare;
    if (page) {
        tree->spare = page->next;
    } else {
        assert(tree->touched < tree->capacity);
        page = &tree->pages[tree->touched++];
    }
    memcpy(page->tokens, tokens, TOKENS_BYTES);
    memcpy(page->scope, scope, ENGINE_SCOPE_BYTES);
    page->hash = chain_hash(tree, parent, tokens, scope);
    page->parent = parent;
    page->heir = nullptr;
    page->children = 0;
    if (parent)
        parent->children++;
    if (parent && !parent->heir) {
        parent->heir = page;
    } else {
        struct page **bucket = &tree->buckets[page->hash & tree->bucket_mask];
        page->next = *bucket;
        *bucket = page;
    }
    return page;
}

void tree_remove(struct tree *tree, struct page *page)
{
    assert(!page->children);
    struct page *parent = page->parent;
    if (parent)
        parent->children--;
    if (parent && parent->heir == page) {
        parent->heir = nullptr;
    } else {
        struct page **link = &tree->buckets[page->hash & tree->bucket_mask];
        while (*link != page)
            link = &(*link)->next;
        *link = page->next;
    }
    page->next = tree->spare;
    tree->spare = page;
}
