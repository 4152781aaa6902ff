/* What happened to each request of a run, and the figures made of that. */
#pragma once

#include "bench/arrivals.h"

/* A request is served well if its first token comes within this, and the rest at this pace. Both
 * are divided by the pace's speed. */
constexpr int64_t GOAL_TTFT_US = 2 * SECOND_US;
constexpr int64_t GOAL_TOKEN_US = 100 * MILLISECOND_US;
/* Capacity is the highest load at which this share is served well. */
constexpr double GOAL_SHARE = 0.9;

constexpr uint32_t SAMPLE_NO_WORKER = UINT32_MAX;

struct sample {
    uint32_t request; /* in the workload */
    uint32_t worker;  /* numbered from 0, or SAMPLE_NO_WORKER if that is not known */
    int64_t due_us, first_token_us, done_us; /* from the start of the run */
    uint32_t prompt_tokens, cached_tokens, output_tokens;
    bool failed; /* refused or broken off; then only `request` and `due_us` count */
};

/* A zeroed one is empty. */
struct results {
    struct pace pace;
    uint32_t workers;       /* above every sample's `worker` */
    struct sample *samples; /* in the order in which they were due */
    size_t count;
};

/* Times are over the requests that did not fail. */
struct summary {
    size_t requests, failures;
    double ttft_mean_us, ttft_p50_us, ttft_p95_us, ttft_p99_us, ttft_max_us;
    double token_mean_us; /* between output tokens */
    double total_mean_us; /* end to end */
    double hit_rate;      /* of prompt tokens */
    double hit_ceiling;   /* with one endless cache */
    double imbalance;     /* the most tokens that a worker computed, over the mean; 0 if unknown */
    double attainment;    /* the share served well */
};

/* Makes room for every request of the workload. Returns 0, or -1 when out of memory. */
int results_init(struct results *results, const struct workload *workload, struct pace pace);
void results_free(struct results *results);
/* Adds the sample of a request that is due. It stays in place. */
struct sample *results_add(struct results *results, const struct workload *workload, size_t request,
                           int64_t due_us);

bool sample_served_well(const struct sample *sample, struct pace pace);
/* Returns 0, or -1 when out of memory. */
int results_summarize(const struct results *results, const struct workload *workload,
                      struct summary *summary);
