#include "worker/engine/cache.h"

#include <assert.h>
#include <string.h>

enum {
    /* Write-backs queue behind loads, and loading a long context takes about this many steps. */
    RESERVE_STEPS = 12,
    RESERVE_POOL_DIVISOR = 8,
    BOTH_TIERS_HOST_DIVISOR = 8,
    /* Loading in batches frees host slots for the pages that make way. */
    LOAD_BATCH_PAGES = 128,
    /* So that even a tiny cache can mark a prompt of many short messages. */
    MARKS_EXTRA = 1024,
};

static retention_end_fn stop_sparing;

int cache_init(struct cache *cache, struct backend *backend, const struct reuse *reuse,
               const struct engine_config *config)
{
    const struct backend_limits *limits = &backend->limits;
    size_t pages = (size_t)limits->pool_pages + limits->host_pages;
    size_t roots = pages + limits->step_spans_max + 1;
    cache->reserve = MIN(RESERVE_STEPS * howmany(limits->step_tokens_max, PAGE_TOKENS),
                         MIN(limits->pool_pages / RESERVE_POOL_DIVISOR, limits->host_pages / 2));
    cache->in_both_tiers_max = limits->host_pages / BOTH_TIERS_HOST_DIVISOR;
    eviction_init(&cache->device_order, reuse);
    eviction_init(&cache->host_order, reuse);
    retention_init(&cache->retention, pages, config->retention_share, stop_sparing, cache);
    if (config->on_mark) {
        cache->marks = marks_new(pages + MARKS_EXTRA, config->on_mark, config->context);
        if (!cache->marks)
            return -1;
    }
    if (tree_init(&cache->tree, pages + roots, config->hash_bits_dropped))
        return -1;
    return slots_init(&cache->slots, backend);
}

void cache_destroy(struct cache *cache)
{
    slots_destroy(&cache->slots);
    tree_destroy(&cache->tree);
    marks_free(cache->marks);
}

void cache_poll(struct cache *cache, int64_t now_us)
{
    slots_poll(&cache->slots, now_us);
    retention_expire(&cache->retention, now_us);
}

static bool on_device(const struct page *page)
{
    return page->device_slot != SLOT_NONE;
}

static bool in_host(const struct page *page)
{
    return page->host_slot != SLOT_NONE;
}

static void report(struct cache *cache, struct page *page, enum engine_tier tier)
{
    if (!list_empty(&page->marks))
        marks_move(cache->marks, &page->marks, tier);
}

static struct page *add_page(struct cache *cache, struct page *parent, const int32_t *tokens,
                             const uint8_t *scope)
{
    struct page *page = tree_add(&cache->tree, parent, tokens, scope);
    page->device_children = page->pins = 0;
    page->device_slot = page->host_slot = SLOT_NONE;
    page->eviction.spared = false;
    page->retained = (struct retention_entry){};
    list_init(&page->eviction.link);
    list_init(&page->marks);
    return page;
}

/* ---- Eviction ---- */

static uint32_t children_in_tier(const struct page *page)
{
    return on_device(page) ? page->device_children : page->children;
}

static struct eviction *order_of(struct cache *cache, const struct page *page)
{
    return on_device(page) ? &cache->device_order : &cache->host_order;
}

static struct page *pop_spared(struct eviction *order)
{
    struct eviction_entry *entry = eviction_pop_spared(order);
    return entry ? CONTAINER_OF(entry, struct page, eviction) : nullptr;
}

/* A page whose turn comes while it has children in its tier stays out of the queues until the last
 * of them has left; see child_left(). */
static struct page *pop_leaf(struct cache *cache, struct eviction *order)
{
    struct eviction_entry *entry;
    while ((entry = eviction_pop(order, cache->slots.now_us))) {
        struct page *page = CONTAINER_OF(entry, struct page, eviction);
        if (!children_in_tier(page))
            return page;
    }
    return nullptr;
}

static void remove_root_if_unused(struct cache *cache, struct page *root)
{
    if (root->pins || root->children)
        return;
    report(cache, root, ENGINE_TIER_GONE);
    tree_remove(&cache->tree, root);
}

static void child_left(struct cache *cache, struct page *parent)
{
    /* If it was spared only for its children's sake, it must be asked again. */
    if (parent->eviction.spared && !parent->retained.account)
        eviction_remove(&parent->eviction);
    if (!parent->parent)
        remove_root_if_unused(cache, parent);
    else if (!parent->pins && list_empty(&parent->eviction.link) && !children_in_tier(parent))
        eviction_push_front(order_of(cache, parent), &parent->eviction);
}

static void drop(struct cache *cache, struct page *page)
{
    struct page *parent = page->parent;
    report(cache, page, ENGINE_TIER_GONE);
    retention_forget(&cache->retention, &page->retained);
    tree_remove(&cache->tree, page);
    child_left(cache, parent);
}

static bool make_host_room(struct cache *cache, bool at_any_cost)
{
    if (cache->slots.host_free)
        return true;
    struct page *page;
    while ((page = pop_leaf(cache, &cache->host_order)) && page->retained.account)
        eviction_spare(&cache->host_order, &page->eviction);
    if (!page && at_any_cost)
        page = pop_spared(&cache->host_order);
    if (!page)
        return false;
    slots_put_host(&cache->slots, page->host_slot);
    drop(cache, page);
    return true;
}

/* Unless `forced`, it spares a page if a retained one would be lost with it, or for it. */
static void evict_from_device(struct cache *cache, struct page *page, bool forced)
{
    /* Making host room may drop its last child, which must not put it back in a queue. */
    page->pins++;
    if (in_host(page))
        cache->in_both_tiers--;
    else if (cache->slots.backend->limits.host_pages && make_host_room(cache, forced))
        page->host_slot = slots_save(&cache->slots, page->device_slot);
    page->pins--;
    if (!in_host(page) && !forced && (page->retained.account || page->children)) {
        eviction_spare(&cache->device_order, &page->eviction);
        return;
    }

    slots_put_device(&cache->slots, page->device_slot);
    page->device_slot = SLOT_NONE;
    page->parent->device_children--;
    if (!in_host(page)) {
        drop(cache, page); /* it has no children: any would have made room for it */
        return;
    }
    eviction_push(&cache->host_order, &page->eviction);
    report(cache, page, ENGINE_TIER_HOST);
    child_left(cache, page->parent);
}

/* Frees `count` device slots beyond what is not `borrowed` of the reserve, or all that are not
 * pinned. */
static void make_device_room(struct cache *cache, uint32_t count, uint32_t borrowed)
{
    while (cache->slots.device_free < cache->reserve - borrowed + count) {
        struct page *page = pop_leaf(cache, &cache->device_order);
        bool forced = !page;
        if (forced && !(page = pop_spared(&cache->device_order)))
            return;
        evict_from_device(cache, page, forced);
    }
}

/* ---- Retention ---- */

/* A page that was spared has had its turn already. */
static void stop_sparing(void *context, struct retention_entry *entry)
{
    struct page *page = CONTAINER_OF(entry, struct page, retained);
    if (!page->eviction.spared)
        return;
    eviction_remove(&page->eviction);
    eviction_push_front(order_of(context, page), &page->eviction);
}

/* The longest that is wanted for the page at `index`; -1 for none. */
static int lifetime_at(const struct engine_retention *wanted, uint32_t index)
{
    int lifetime = ENGINE_LIFETIMES - 1;
    while (lifetime >= 0 && wanted->tokens[lifetime] / PAGE_TOKENS <= index)
        lifetime--;
    return lifetime;
}

void cache_retain(struct cache *cache, struct page *const *path, uint32_t count,
                  uint32_t public_count, const struct engine_retention *wanted)
{
    struct retention *retention = &cache->retention;
    struct retention_account *own = nullptr, *public = retention_public_account(retention);
    if (lifetime_at(wanted, 0) >= 0)
        own = retention_account_of(retention, wanted->tenant);
    if (!own && !retention->pages)
        return;
    int64_t now_us = cache->slots.now_us;
    for (uint32_t i = count; i--;) {
        struct retention_entry *entry = &path[i]->retained;
        int lifetime = own ? lifetime_at(wanted, i) : -1;
        if (lifetime >= 0)
            retention_touch(retention, entry, i < public_count ? public : own, lifetime, now_us);
        else if (entry->account)
            retention_touch(retention, entry, entry->account, entry->lifetime, now_us);
    }
    if (own) {
        retention_enforce_quota(retention, own, now_us);
        retention_enforce_quota(retention, public, now_us);
    }
}

/* ---- Pins ---- */

struct page *cache_pin_root(struct cache *cache, const uint8_t scope[ENGINE_SCOPE_BYTES])
{
    int32_t name[PAGE_TOKENS] = {};
    static_assert(sizeof(name) >= ENGINE_SCOPE_BYTES, "a root holds its whole scope");
    memcpy(name, scope, ENGINE_SCOPE_BYTES);
    struct page *root = tree_find(&cache->tree, nullptr, name, scope);
    if (!root)
        root = add_page(cache, nullptr, name, scope);
    root->pins++;
    return root;
}

void cache_unpin_root(struct cache *cache, struct page *root)
{
    root->pins--;
    remove_root_if_unused(cache, root);
}

static void pin(struct cache *cache, struct page *page)
{
    if (page->pins++)
        return;
    cache->pinned++;
    eviction_remove(&page->eviction);
}

static void place_on_device(struct cache *cache, struct page *page, uint32_t slot)
{
    page->device_slot = slot;
    page->parent->device_children++;
    if (!in_host(page))
        return;
    if (cache->in_both_tiers < cache->in_both_tiers_max) {
        cache->in_both_tiers++;
    } else {
        slots_put_host(&cache->slots, page->host_slot);
        page->host_slot = SLOT_NONE;
    }
    report(cache, page, ENGINE_TIER_DEVICE);
}

uint32_t cache_pin(struct cache *cache, struct page *const *path, uint32_t count)
{
    /* All are pinned first, or making room for one could evict the next. */
    uint32_t loads = 0;
    for (uint32_t i = 0; i < count; i++) {
        pin(cache, path[i]);
        loads += !on_device(path[i]);
    }
    if (!loads)
        return 0;
    /* Loads may borrow half of the reserve, so that the write-backs that refill it come after. */
    uint32_t ready = slots_ready(&cache->slots, cache->reserve);
    uint32_t borrowed = MIN(loads, ready - MIN(ready, cache->reserve / 2));
    for (uint32_t i = 0; i < loads; i++) {
        if (i >= borrowed && (i - borrowed) % LOAD_BATCH_PAGES == 0)
            make_device_room(cache, MIN(LOAD_BATCH_PAGES, loads - i), borrowed);
        struct page *page = path[count - loads + i];
        place_on_device(cache, page, slots_load(&cache->slots, page->host_slot, i < borrowed));
    }
    make_device_room(cache, 0, 0);
    return loads;
}

void cache_unpin(struct cache *cache, struct page *page, uint8_t group)
{
    if (--page->pins)
        return;
    cache->pinned--;
    page->eviction.group = group;
    page->eviction.used_us = cache->slots.now_us;
    eviction_push(&cache->device_order, &page->eviction);
}

/* ---- Slots being filled ---- */

uint32_t cache_take_slots(struct cache *cache, uint32_t *slots, uint32_t count, uint32_t spared)
{
    make_device_room(cache, count, 0);
    uint32_t ready = slots_ready(&cache->slots, count + spared);
    if (ready < MIN(count + spared, cache->slots.device_free))
        ready -= MIN(ready, spared);
    count = MIN(count, ready);
    for (uint32_t i = 0; i < count; i++)
        slots[i] = slots_take_ready(&cache->slots);
    cache->pinned += count;
    return count;
}

void cache_put_slot(struct cache *cache, uint32_t slot)
{
    cache->pinned--;
    slots_put_device(&cache->slots, slot);
}

struct page *cache_publish(struct cache *cache, struct page *parent, const int32_t *tokens,
                           const uint8_t *scope, uint32_t slot)
{
    struct page *page = tree_find(&cache->tree, parent, tokens, scope);
    if (!page)
        page = add_page(cache, parent, tokens, scope);
    pin(cache, page);
    if (on_device(page)) {
        cache_put_slot(cache, slot);
    } else {
        cache->pinned--; /* it was counted as a slot */
        place_on_device(cache, page, slot);
    }
    return page;
}
