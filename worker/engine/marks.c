#include "worker/engine/marks.h"

#include <stdlib.h>

struct mark {
    uint64_t key;
    uint32_t next; /* in its bucket, or among the spare ones */
    enum engine_tier tier;
    struct list at_home, by_age;
};

struct marks {
    struct mark *all; /* numbered from 1; those past `touched` have never been used */
    uint32_t capacity, touched, spare;
    uint32_t *buckets; /* `capacity` of them */
    struct list by_age;
    engine_mark_fn *on_change;
    void *context;
};

struct marks *marks_new(uint32_t capacity, engine_mark_fn *on_change, void *context)
{
    struct marks *marks = malloc(sizeof(*marks));
    if (!marks)
        return nullptr;
    *marks = (struct marks){
        .all = calloc((size_t)capacity + 1, sizeof(*marks->all)),
        .capacity = capacity,
        .buckets = calloc(capacity, sizeof(*marks->buckets)),
        .on_change = on_change,
        .context = context,
    };
    list_init(&marks->by_age);
    if (!marks->all || !marks->buckets) {
        marks_free(marks);
        return nullptr;
    }
    return marks;
}

void marks_free(struct marks *marks)
{
    if (!marks)
        return;
    free(marks->all);
    free(marks->buckets);
    free(marks);
}

/* Where the key's number is stored, or the 0 that ends its bucket. */
static uint32_t *locate(struct marks *marks, uint64_t key)
{
    uint64_t mixed = key * UINT64_C(0x9e3779b97f4a7c15) >> 32;
    uint32_t *link = &marks->buckets[mixed * marks->capacity >> 32];
    while (*link && marks->all[*link].key != key)
        link = &marks->all[*link].next;
    return link;
}

static void set_tier(struct marks *marks, struct mark *mark, enum engine_tier tier)
{
    if (mark->tier == tier)
        return;
    mark->tier = tier;
    marks->on_change(marks->context, mark->key, tier);
    if (tier != ENGINE_TIER_GONE)
        return;
    list_remove(&mark->at_home);
    list_remove(&mark->by_age);
    *locate(marks, mark->key) = mark->next;
    mark->next = marks->spare;
    marks->spare = (uint32_t)(mark - marks->all);
}

static uint32_t take_unused(struct marks *marks)
{
    if (!marks->spare && marks->touched < marks->capacity)
        return ++marks->touched;
    if (!marks->spare)
        set_tier(marks, CONTAINER_OF(marks->by_age.next, struct mark, by_age), ENGINE_TIER_GONE);
    uint32_t number = marks->spare;
    marks->spare = marks->all[number].next;
    return number;
}

void marks_tie(struct marks *marks, uint64_t key, struct list *home)
{
    uint32_t number = *locate(marks, key);
    if (number) {
        list_remove(&marks->all[number].at_home);
        list_remove(&marks->all[number].by_age);
    } else {
        number = take_unused(marks);
        marks->all[number] = (struct mark){.key = key, .tier = ENGINE_TIER_GONE};
        *locate(marks, key) = number; /* afresh: making room may have changed the bucket */
    }
    struct mark *mark = &marks->all[number];
    list_append(home, &mark->at_home);
    list_append(&marks->by_age, &mark->by_age);
    set_tier(marks, mark, ENGINE_TIER_DEVICE);
}

void marks_move(struct marks *marks, struct list *home, enum engine_tier tier)
{
    LIST_EACH (link, home)
        set_tier(marks, CONTAINER_OF(link, struct mark, at_home), tier);
}

void marks_each(const struct marks *marks, engine_mark_fn *visit, void *context)
{
    LIST_EACH (link, &marks->by_age) {
        const struct mark *mark = CONTAINER_OF(link, struct mark, by_age);
        visit(context, mark->key, mark->tier);
    }
}
