/* Ends generated text at a stop string, wherever the edges of its tokens fall. */
#pragma once

#include "common/buf.h"

enum { STOP_COUNT_MAX = 16, STOP_BYTES_MAX = 1024 };

/* A zeroed set is empty. */
struct stop_set {
    struct buf strings[STOP_COUNT_MAX]; /* none of them empty */
    size_t count;
};

void stop_set_free(struct stop_set *set);

/* `text` is all that is not yet released. Returns how many of its bytes may be: those before a stop
 * string, which sets `*found`, or else those before a tail that could still become one. */
size_t stop_scan(const struct stop_set *set, struct str text, bool *found);

/* The stop string that `text` starts with, borrowed from the set; or an empty one. */
struct str stop_at(const struct stop_set *set, struct str text);
