/* What the engine asks of a device. There are three: cpu, cuda and timing.
 *
 * A back end owns the weights and the KV memory; the engine owns the meaning of every page. One
 * thread makes all calls. */
#pragma once

#include "common/error.h"

enum { PAGE_TOKENS = 16 };

/* How to choose one token. Equal settings and logits give the same token. */
struct sampling {
    float temperature; /* 0 takes the likeliest */
    float top_p;       /* 1 keeps all */
    int32_t top_k;     /* 0 keeps all */
    double draw;       /* uniform in [0, 1) */
};

/* One sequence's share of a step: `count` new tokens after `cached` whose KV is in place. */
struct backend_span {
    const int32_t *tokens; /* the new ones */
    uint32_t count, cached;
    const uint32_t *pages; /* pool pages for all cached + count tokens; new KV is written there */

    const struct sampling *sampling; /* null when no token follows yet, as inside a prompt */
    int32_t sampled;                 /* out, given `sampling` */
    float *logits; /* out, optional, given `sampling`: the last token's, vocab_size of them */
};

/* Moves one page's KV, of every layer, between the pool and the host tier. */
struct backend_copy {
    uint32_t page, host_page;
    bool to_host;
};

struct backend_limits {
    uint32_t pool_pages; /* 0 lets the back end size it from the device's memory */
    double memory_share; /* of a GPU's memory that weights and pool then take; 0 means 0.9 */
    uint32_t host_pages;
    uint32_t step_tokens_max, step_spans_max;
    uint32_t context_tokens; /* the longest sequence */
};

struct backend {
    const char *name;
    struct backend_limits limits; /* as granted */
    uint32_t vocab_size;

    /* Runs one step to its end and sets how long it took. The timing back end returns at once, with
     * the time that the step would have taken. After a failure only free() may be called. */
    int (*step)(struct backend *backend, struct backend_span *spans, size_t count,
                int64_t *elapsed_us, struct error *error);

    /* Starts copies, which run in the order given, beside later steps. Until a copy is done, no
     * step may write its page, nor read it if the copy fills it. */
    int (*copy)(struct backend *backend, const struct backend_copy *copies, size_t count,
                int64_t now_us, struct error *error);
    /* How many of all the copies ever started are done. Never blocks. */
    uint64_t (*copies_done)(struct backend *backend, int64_t now_us);

    void (*free)(struct backend *backend);
};
