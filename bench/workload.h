/* Requests to replay, generated or read from a trace. Prompts are paths in a tree of passages, so
 * what they share is stored once:
 *
 *   system --+-- question A -- reply -- question A2      a request names its last passage
 *            +-- question B
 *
 * A passage has a length and a seed but no words. prompt.h makes tokens and keys of it, and equal
 * seeds must always give equal content. */
#pragma once

#include "common/error.h"

/* The parent of a prompt's first passage. It is empty. */
enum { PASSAGE_ROOT = 0 };

/* Neighbours with the same role are one message. */
enum passage_role { PASSAGE_USER, PASSAGE_SYSTEM, PASSAGE_ASSISTANT };

struct passage {
    uint64_t seed;               /* follows from its parent's, so it stands for the whole prefix */
    uint32_t parent;             /* always an earlier one */
    uint32_t tokens, end_tokens; /* its own, and the prompt's through it */
    enum passage_role role;
};

struct workload_request {
    /* In an open loop, when it is sent at load 1. In a closed one, the pause before it. */
    int64_t at_us;
    uint32_t passage, output_tokens;
    bool opens; /* in a closed loop: it is a conversation's first, and the rest follow it */
};

/* A zeroed workload is empty. Running out of memory sets `failed` and drops later additions. */
struct workload {
    /* Open: requests come at set times, and are in that order. Closed: a number of conversations
     * run at once, each waiting for its last answer. arrivals.h plays both. */
    bool closed_loop;
    bool bursts;
    int64_t duration_us; /* no request is sent after this; 0 plays them all */
    double usual_load;   /* where a search for its capacity on eight workers should start */

    struct passage *passages;
    struct workload_request *requests;
    size_t passage_count, passage_capacity, request_count, request_capacity;
    bool failed;
};

/* The built-in workloads, ending in null. */
extern const char *const workload_names[];
/* One line on what it is. */
const char *workload_describe(int kind);

/* `kind` indexes workload_names. There is enough of it to overload `workers`. Returns 0 or -1. */
int workload_generate(struct workload *workload, int kind, uint64_t seed, uint32_t workers,
                      struct error *error);
void workload_free(struct workload *workload);

/* The seed that a passage with this `id` gets. Siblings with equal ids have equal content. */
uint64_t passage_seed(const struct workload *workload, uint32_t parent, uint64_t id);
/* Returns the new passage's number. */
uint32_t workload_add_passage(struct workload *workload, uint32_t parent, uint64_t id,
                              uint32_t tokens, enum passage_role role);
void workload_add_request(struct workload *workload, struct workload_request request);
/* Puts an open loop's requests in order of time. */
void workload_sort(struct workload *workload);

/* Keeps the requests, or in a closed loop the conversations, between two shares of the whole. */
void workload_slice(struct workload *workload, double from, double to);
/* If any prompt with its answer is longer than `context_tokens`, shrinks all by one factor, which
 * keeps what they share. Returns that factor, or 1. */
double workload_fit(struct workload *workload, uint32_t context_tokens);

static inline uint32_t workload_prompt_tokens(const struct workload *workload, size_t request)
{
    return workload->passages[workload->requests[request].passage].end_tokens;
}
