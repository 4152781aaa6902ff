/* Which pages are on the device, which in the host tier, and which must go to make room.
 *
 *   pinned --unpin--> cached on the device --evict--> in the host tier --evict--> gone
 *      ^------pin-------------'------------load------------'
 *
 * A sequence pins its whole path from the root, and only a tier's leaves are evicted. So a page's
 * ancestors are never in a slower tier than it is, and whatever is found can be delivered.
 *
 * With a host tier, a reserve of device slots is kept free. Pages are thus written back several
 * steps before their slots are needed, and steps do not wait for that.
 *
 * A retained page moves to the host tier like any other, but is dropped only after all the rest. */
#pragma once

#include "worker/engine/marks.h"
#include "worker/engine/slots.h"
#include "worker/engine/tree.h"

struct cache {
    struct tree tree;
    struct slots slots;
    struct eviction device_order, host_order;
    struct marks *marks; /* null when they are ignored */
    uint32_t reserve;
    /* Device slots that sequences hold: pinned pages, and those still being filled. */
    uint32_t pinned;
    /* A loaded page may keep its host slot, which saves writing it again but takes capacity. */
    uint32_t in_both_tiers, in_both_tiers_max;
    struct retention retention;
};

/* Borrows `reuse`, which is null for LRU. Returns 0, or -1 when out of memory; call cache_destroy()
 * on a zeroed or initialised cache in either case. */
int cache_init(struct cache *cache, struct backend *backend, const struct reuse *reuse,
               const struct engine_config *config);
void cache_destroy(struct cache *cache);

/* Sets the time, by which copies are done and retention expires. */
void cache_poll(struct cache *cache, int64_t now_us);

/* How many more device slots could be pinned, if all else were evicted. */
static inline uint32_t cache_available(const struct cache *cache)
{
    return cache->slots.backend->limits.pool_pages - cache->pinned;
}

/* A root takes no slot, and lives while it is pinned or has children. */
struct page *cache_pin_root(struct cache *cache, const uint8_t scope[ENGINE_SCOPE_BYTES]);
void cache_unpin_root(struct cache *cache, struct page *root);

/* Pins a path whose first page's parent is pinned, and loads the pages that are in the host tier.
 * Returns how many those were. Its unpinned pages must not exceed cache_available(). */
uint32_t cache_pin(struct cache *cache, struct page *const *path, uint32_t count);
/* Unpin a path from its end. */
void cache_unpin(struct cache *cache, struct page *page, uint8_t group);

/* Retains what `wanted` asks for of a path, and renews what is retained of the rest. The path
 * starts below a root, with `public_count` public pages. */
void cache_retain(struct cache *cache, struct page *const *path, uint32_t count,
                  uint32_t public_count, const struct engine_retention *wanted);

/* Takes up to `count` slots for a step to write, and returns how many. That is fewer when the rest
 * is pinned or still being written back; in the second case it leaves `spared` ready for others. */
uint32_t cache_take_slots(struct cache *cache, uint32_t *slots, uint32_t count, uint32_t spared);
void cache_put_slot(struct cache *cache, uint32_t slot);

/* Turns a slot that is full of KV into a pinned child of `parent`. If an equal page is on the
 * device already, that one is returned and the slot is freed. */
struct page *cache_publish(struct cache *cache, struct page *parent, const int32_t *tokens,
                           const uint8_t *scope, uint32_t slot);
