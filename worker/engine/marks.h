/* Ties the router's keys to pages, and reports every change of a key's tier.
 *
 * A key has one home, the page that it was last tied to; a home is that page's list of keys. Memory
 * is fixed at creation: when full, the key least recently tied is reported gone. */
#pragma once

#include "common/list.h"
#include "worker/engine/engine.h"

struct marks;

/* Null when out of memory. */
struct marks *marks_new(uint32_t capacity, engine_mark_fn *on_change, void *context);
void marks_free(struct marks *marks);

/* The home's page is on the device. */
void marks_tie(struct marks *marks, uint64_t key, struct list *home);
/* The home's page has changed tier. ENGINE_TIER_GONE empties the home. */
void marks_move(struct marks *marks, struct list *home, enum engine_tier tier);

void marks_each(const struct marks *marks, engine_mark_fn *visit, void *context);
