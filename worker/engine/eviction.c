#include "worker/engine/eviction.h"

void eviction_init(struct eviction *eviction, const struct reuse *reuse)
{
    *eviction = (struct eviction){.reuse = reuse};
    list_init(&eviction->spared);
    for (size_t group = 0; group < REUSE_GROUPS; group++)
        list_init(&eviction->queues[group]);
}

static struct eviction_entry *front(const struct eviction *eviction, size_t group)
{
    const struct list *queue = &eviction->queues[group];
    return list_empty(queue) ? nullptr : CONTAINER_OF(queue->next, struct eviction_entry, link);
}

static struct eviction_entry *least_worth(const struct eviction *eviction, int64_t now_us)
{
    struct eviction_entry *least = nullptr;
    float lowest = 0;
    for (size_t group = 0; group < REUSE_GROUPS; group++) {
        struct eviction_entry *entry = front(eviction, group);
        if (!entry)
            continue;
        float worth = reuse_worth(eviction->reuse, entry->group, now_us - entry->used_us);
        if (!least || worth < lowest || (worth == lowest && entry->used_us < least->used_us)) {
            least = entry;
            lowest = worth;
        }
    }
    return least;
}

struct eviction_entry *eviction_pop(struct eviction *eviction, int64_t now_us)
{
    struct eviction_entry *entry = front(eviction, eviction->last_group);
    if (eviction->reuse && (!entry || entry->used_us != eviction->last_used_us))
        entry = least_worth(eviction, now_us);
    if (!entry)
        return nullptr;
    list_remove(&entry->link);
    eviction->last_group = entry->group;
    eviction->last_used_us = entry->used_us;
    return entry;
}

struct eviction_entry *eviction_pop_spared(struct eviction *eviction)
{
    if (list_empty(&eviction->spared))
        return nullptr;
    struct eviction_entry *entry = CONTAINER_OF(eviction->spared.next, struct eviction_entry, link);
    eviction_remove(entry);
    eviction->last_spared_used_us = entry->used_us;
    return entry;
}
