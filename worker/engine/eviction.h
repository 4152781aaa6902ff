/* The order in which one tier's unpinned pages leave.
 *
 * Each group of pages (see reuse.h) has a queue, least recently used first. The next to leave is
 * the front page that is worth least. With a single group that is LRU. A retained page
 * whose turn has come is spared: it waits aside until its retention ends, or nothing else is left.
 */
#pragma once

#include "common/list.h"
#include "worker/engine/reuse.h"

struct eviction_entry {
    struct list link;
    int64_t used_us;
    uint8_t group;
    bool spared;
};

struct eviction {
    const struct reuse *reuse; /* null for LRU, where every group is 0 */
    struct list queues[REUSE_GROUPS], spared;
    /* The last to leave. Pages released with it are worth the same, and follow without a search. */
    int64_t last_used_us;
    uint8_t last_group;
    int64_t last_spared_used_us;
};

void eviction_init(struct eviction *eviction, const struct reuse *reuse);

/* Removes and returns the next to leave, or null if there is none. */
struct eviction_entry *eviction_pop(struct eviction *eviction, int64_t now_us);

/* The same, of those that were spared. */
struct eviction_entry *eviction_pop_spared(struct eviction *eviction);

/* Sets aside one that was popped. A parent comes here only after its child has left, and then
 * follows it at once: from the back, every prefix would lose a page in turn, dead or alive. */
static inline void eviction_spare(struct eviction *eviction, struct eviction_entry *entry)
{
    entry->spared = true;
    bool follows = entry->used_us == eviction->last_spared_used_us;
    list_append(follows ? eviction->spared.next : &eviction->spared, &entry->link);
}

/* Takes it out of whichever queue it is in, if any. */
static inline void eviction_remove(struct eviction_entry *entry)
{
    entry->spared = false;
    list_remove(&entry->link);
}

static inline void eviction_push(struct eviction *eviction, struct eviction_entry *entry)
{
    list_append(&eviction->queues[entry->group], &entry->link);
}

/* Puts back one that was popped but could not leave then. */
static inline void eviction_push_front(struct eviction *eviction, struct eviction_entry *entry)
{
    list_append(eviction->queues[entry->group].next, &entry->link);
}
