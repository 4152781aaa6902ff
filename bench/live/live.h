/* Measures endpoints, one after another, on the same workload. */
#pragma once

#include "bench/compare.h"
#include "bench/live/play.h"

enum { LIVE_TARGETS_MAX = RULE_COUNT, LIVE_CONTEXT_TOKENS_ASSUMED = 8192 };

struct live_plan {
    struct endpoint *endpoints[LIVE_TARGETS_MAX];
    size_t endpoint_count;
    uint32_t context_tokens; /* that prompts are fitted to */
    struct pace pace;        /* a load of 0 takes the sweep's highest, or a gentle one */
    /* Further loads to run, in rising order, or a search for the capacity. */
    double sweep[ROW_POINTS_MAX - 1];
    size_t sweep_count;
    bool search;
    double precision;
};

/* One for each of a row's points. The first is the run whose results the row has. */
struct live_run {
    struct summary summary;
    struct play_notes notes;
};

struct live_row {
    const struct endpoint *endpoint;
    struct live_run runs[ROW_POINTS_MAX];
};

/* Reads "auto", or loads between commas. */
int live_read_sweep(struct live_plan *plan, const char *text, struct error *error);

/* The least context that an endpoint states, taking LIVE_CONTEXT_TOKENS_ASSUMED for a silent one.
 */
uint32_t live_least_context(const struct live_plan *plan);
/* Shrinks the workload to fit every endpoint. Returns the factor, or 0 with `error` set. */
double live_fit(const struct live_plan *plan, struct workload *workload, struct error *error);

/* As compare_run(), with a row, and an item of `rows`, for each endpoint. */
int live_compare(const struct live_plan *plan, const struct workload *workload,
                 struct comparison *comparison, struct live_row *rows, struct error *error);
