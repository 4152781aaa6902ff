/* What is known of each kind of engine, from its released sources, and what one says of itself.
 * No I/O. */
#pragma once

#include "common/jread.h"
#include "proto/api.h"

enum upstream_kind {
    UPSTREAM_OTHER,
    UPSTREAM_WARMPATH,
    UPSTREAM_VLLM,
    UPSTREAM_SGLANG,
    UPSTREAM_LLAMA_CPP,
};

/* Whether one of an engine's features is on. */
enum feature { FEATURE_UNKNOWN, FEATURE_OFF, FEATURE_ON };

/* What stays the same until an engine restarts. A zeroed one says nothing. */
struct engine_facts {
    char version[32];
    size_t ranks;
    uint32_t slots;             /* llama.cpp's, which each keep a whole prompt */
    int64_t kv_capacity_tokens; /* of each rank, for an engine whose metrics lack it */
    enum feature prefix_caching, reports_cached_tokens;
};

/* By the `owned_by` of its /v1/models. */
enum upstream_kind upstream_kind_of(struct str owner);
/* Null for UPSTREAM_OTHER. */
const char *upstream_kind_name(enum upstream_kind kind);

/* The pages that may have its facts, the newest first, ending in null. */
const char *const *upstream_facts_paths(enum upstream_kind kind);
/* `page` may be null. */
struct engine_facts upstream_read_facts(const struct jvalue *page);

/* A bit for each `enum api` on which it keeps apart the caches of different salts. Engines ignore
 * fields that they do not know, so only a release known to honour a salt counts. */
unsigned upstream_salted_apis(enum upstream_kind kind, const char *version);

/* Whether a reply of its may leave out a count of cached tokens for being zero. */
bool upstream_omits_zero(enum upstream_kind kind, const char *version);

/* Whether it sends a request to the data-parallel rank that UPSTREAM_RANK_HEADER names. */
#define UPSTREAM_RANK_HEADER "x-data-parallel-rank"
bool upstream_takes_rank(enum upstream_kind kind, const char *version);
