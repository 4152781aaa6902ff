/* Every cached page, as a tree of prefixes under one root for each scope.
 *
 *   root(scope) -- page -- page -- page
 *                      \-- page -- page
 *   root(public) -- public page -- page(scope A) -- page(scope A)
 *                              \-- page(scope B)
 *
 * A page's hash is chained from its root's, and only narrows the search: a hit needs the same
 * parent, tokens and scope. Most pages have a single child, so a
 * parent points to one, its heir, and only the others go through the hash table. */
#pragma once

#include "worker/engine/engine.h"
#include "worker/engine/eviction.h"
#include "worker/engine/retention.h"

struct page {
    int32_t tokens[PAGE_TOKENS]; /* a root holds its scope here too */
    uint8_t scope[ENGINE_SCOPE_BYTES];
    uint64_t hash;
    struct page *parent; /* null for a root */
    struct page *heir;
    struct page *next; /* in its bucket, or among the spare ones */
    uint32_t children;

    /* The cache's. */
    uint32_t device_children, pins;
    uint32_t device_slot, host_slot; /* or SLOT_NONE */
    struct eviction_entry eviction;
    struct retention_entry retained;
    struct list marks;
};

struct tree {
    struct page *pages, *spare;
    size_t capacity, touched; /* pages past `touched` have never been used */
    struct page **buckets;
    size_t bucket_mask;
    uint64_t hash_mask;
};

/* Returns 0, or -1 when out of memory; call tree_destroy() in either case. */
int tree_init(struct tree *tree, size_t capacity, unsigned hash_bits_dropped);
void tree_destroy(struct tree *tree);

/* The child of `parent` with these PAGE_TOKENS tokens, or null. A null parent finds a root. */
struct page *tree_find(const struct tree *tree, const struct page *parent, const int32_t *tokens,
                       const uint8_t *scope);
/* Adds one that tree_find() has not found, and leaves the cache's fields unset. */
struct page *tree_add(struct tree *tree, struct page *parent, const int32_t *tokens,
                      const uint8_t *scope);
/* It must have no children. */
void tree_remove(struct tree *tree, struct page *page);
