/* Plays a workload against an endpoint in real time. A request is sent when it is due, whatever
 * became of earlier ones, and is timed from then: a stall here or there is never hidden. */
#pragma once

#include "bench/live/call.h"
#include "bench/results.h"

enum { PLAY_CAUSES_MAX = 8 };

/* What a live run has beyond its samples. */
struct play_notes {
    double late_p99_us, late_max_us; /* of sends */
    size_t starved;                  /* requests that this machine had no resources for */
    bool kept_pace;
    bool hits_known; /* the endpoint reported cached tokens */
    /* When these are all taken, the last stands for the rest. */
    struct play_failure {
        char cause[CALL_CAUSE_BYTES], detail[CALL_DETAIL_BYTES]; /* the detail is the first one's */
        size_t count;
    } failures[PLAY_CAUSES_MAX];
    size_t cause_count;
};

/* Shows its progress on standard error. The caller frees the results. Returns 0, or -1 with none
 * when out of memory. */
int play_run(struct endpoint *endpoint, const struct workload *workload, struct pace pace,
             struct results *results, struct play_notes *notes);
