/* Which worker stores each response of the Responses API, and whose it is. No I/O.
 *
 * Memory is fixed: a new response takes the place of the oldest of the four in its set. */
#pragma once

#include "common/str.h"

enum { RESPONSE_SETS = 1 << 17, RESPONSE_WAYS = 4 };

struct response_owner {
    uint64_t id; /* from response_id_of(); 0 where free */
    uint64_t worker, tenant;
};

/* A zeroed one is empty. */
struct responses {
    struct response_owner sets[RESPONSE_SETS][RESPONSE_WAYS]; /* the newest first */
};

/* A hash of the id as clients spell it; 0 for an empty one. */
uint64_t response_id_of(struct str text);

/* An id keeps its first owner. */
void responses_add(struct responses *responses, const struct response_owner *owner);
const struct response_owner *responses_find(const struct responses *responses, uint64_t id);
