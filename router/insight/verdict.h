/* Why a request's prompt was not read from a cache. No I/O; any thread.
 *
 *   0 ... delivered ... predicted ... best ......... seen ........ reusable ... prompt
 *      hit      engine_missed  routed_away  evicted, or    prompt_changed  first_seen
 *                                           worker_lost
 *
 * Each stretch is charged to its cause, and the verdict names the longest that was avoidable. */
#pragma once

#include "router/insight/history.h"
#include "router/route/route.h"

enum cache_verdict {
    VERDICT_HIT,
    VERDICT_FIRST_SEEN,
    VERDICT_PROMPT_CHANGED,
    VERDICT_EVICTED,
    VERDICT_ROUTED_AWAY,
    VERDICT_WORKER_LOST,
    VERDICT_ENGINE_MISSED,
    VERDICT_COUNT,
};

extern const char *const verdict_names[VERDICT_COUNT];

struct diagnosis {
    enum cache_verdict verdict;
    uint32_t lost_tokens[VERDICT_COUNT]; /* they add up to all that was not cached */
    /* For VERDICT_PROMPT_CHANGED. */
    struct place changed_at;
    uint32_t reusable_tokens;
    uint64_t changed_from; /* the `number` of the earlier prompt's sighting */
};

/* A served request, and its engine's counts. `delivered_tokens` may be ROUTE_UNKNOWN, and is then
 * taken to be as predicted. */
struct evidence {
    const struct route_request *request;
    enum api api;
    int64_t prompt_tokens, delivered_tokens;
    struct sighting sighting;
    const _Atomic uint64_t *computed_tokens; /* by each worker's number, so far */
};

/* Of `route`, it reads only what needs no lock. */
struct diagnosis verdict_reach(const struct evidence *evidence, struct history *history,
                               const struct route *route);
