#include "bench/live/live.h"

#include <stdio.h>
#include <stdlib.h>

#include "bench/capacity.h"
#include "bench/quantile.h"

/* The endpoint may be a single GPU, or have other users. */
enum { GENTLE_LOAD = 1, GENTLE_CONVERSATIONS = 8 };

struct trial {
    struct endpoint *endpoint;
    const struct workload *workload;
    double speed;
    struct row *row;
    struct live_row *live;
    struct error *error;
};

int live_read_sweep(struct live_plan *plan, const char *text, struct error *error)
{
    plan->search = !strcmp(text, "auto");
    if (plan->search)
        return 0;
    for (char *end;; text = end + 1) {
        double load = strtod(text, &end);
        if (!(load >= 0.01 && load <= 100000) || (*end && *end != ','))
            return error_set(error, "it takes \"auto\", or loads from 0.01 up, as in 1,2,4");
        if (plan->sweep_count == COUNT(plan->sweep))
            return error_set(error, "it takes at most %zu loads", COUNT(plan->sweep));
        plan->sweep[plan->sweep_count++] = load;
        if (!*end)
            break;
    }
    quantile_sort(plan->sweep, plan->sweep_count);
    return 0;
}

uint32_t live_least_context(const struct live_plan *plan)
{
    uint32_t least = UINT32_MAX;
    for (size_t i = 0; i < plan->endpoint_count; i++) {
        const struct endpoint *endpoint = plan->endpoints[i];
        if (!endpoint->context_tokens)
            fprintf(stderr,
                    "%s states no context, so %d tokens are assumed; see --context-tokens.\n",
                    endpoint->name, LIVE_CONTEXT_TOKENS_ASSUMED);
        least = MIN(least, endpoint->context_tokens ? endpoint->context_tokens
                                                    : LIVE_CONTEXT_TOKENS_ASSUMED);
    }
    return least;
}

double live_fit(const struct live_plan *plan, struct workload *workload, struct error *error)
{
    struct token_cost most = {};
    for (size_t i = 0; i < plan->endpoint_count; i++) {
        const struct token_cost *cost = &plan->endpoints[i]->cost;
        most = (struct token_cost){MAX(most.base, cost->base), MAX(most.per_word, cost->per_word),
                                   MAX(most.per_message, cost->per_message)};
    }
    return body_fit(workload, &most, plan->context_tokens, error);
}

/* Runs no load twice. The row keeps the results of its first run. */
static int probe(void *context, double load, double *margin)
{
    struct trial *trial = context;
    struct row *row = trial->row;
    size_t point = 0;
    while (point < row->point_count && row->points[point].load != load)
        point++;
    if (point == ROW_POINTS_MAX)
        return error_set(trial->error, "no capacity was found in %d runs", ROW_POINTS_MAX);

    struct live_run *run = &trial->live->runs[point];
    if (point == row->point_count) {
        struct results later = {}, *results = point ? &later : &row->results;
        struct pace pace = {load, trial->speed};
        bool failed = play_run(trial->endpoint, trial->workload, pace, results, &run->notes) ||
                      results_summarize(results, trial->workload, &run->summary);
        results_free(&later);
        if (failed)
            return error_set(trial->error, "out of memory for the results");
        if (!run->summary.requests)
            return error_set(trial->error, "at load %g no request is due; raise it, or --duration",
                             load);
        row->points[point].load = load;
        row->points[point].attainment = run->summary.attainment;
        row->point_count++;
    }
    *margin = run->summary.attainment - GOAL_SHARE;
    return 0;
}

/* The capacity lies between the first load that misses the goal and the one before it. */
static int sweep(const struct live_plan *plan, struct trial *trial)
{
    struct row *row = trial->row;
    double passed_margin = 0;
    row->capacity = 0;
    row->capacity_capped = true;
    for (size_t i = 0; i < plan->sweep_count; i++) {
        double margin = 0, load = plan->sweep[i];
        if (probe(trial, load, &margin))
            return -1;
        if (row->capacity_capped && margin >= 0)
            row->capacity = load;
        else if (row->capacity_capped && i)
            row->capacity += (load - row->capacity) * passed_margin / (passed_margin - margin);
        row->capacity_capped &= margin >= 0;
        passed_margin = margin;
    }
    return 0;
}

static int measure(const struct live_plan *plan, struct trial *trial, double load)
{
    struct row *row = trial->row;
    double margin, load_max = arrivals_load_max(trial->workload);
    if (probe(trial, load, &margin))
        return -1;
    row->summary = trial->live->runs[0].summary;
    if (!plan->search)
        return plan->sweep_count ? sweep(plan, trial) : 0;
    struct capacity_search search = {probe,    trial,           load,
                                     load_max, plan->precision, trial->workload->closed_loop};
    int result = capacity_find(&search, &row->capacity);
    row->capacity_capped = row->capacity >= load_max;
    return result;
}

int live_compare(const struct live_plan *plan, const struct workload *workload,
                 struct comparison *comparison, struct live_row *rows, struct error *error)
{
    *comparison = (struct comparison){.closed_loop = workload->closed_loop, .pace = plan->pace};
    if (plan->pace.load <= 0)
        comparison->pace.load = plan->sweep_count       ? plan->sweep[plan->sweep_count - 1]
                                : workload->closed_loop ? GENTLE_CONVERSATIONS
                                                        : GENTLE_LOAD;
    for (size_t i = 0; i < plan->endpoint_count; i++) {
        struct row *row = &comparison->rows[comparison->row_count++];
        *row = (struct row){.name = plan->endpoints[i]->name, .capacity = -1};
        rows[i].endpoint = plan->endpoints[i];
        struct trial trial = {plan->endpoints[i], workload, plan->pace.speed, row, &rows[i], error};
        if (measure(plan, &trial, comparison->pace.load)) {
            comparison_free(comparison);
            return -1;
        }
    }
    return 0;
}
