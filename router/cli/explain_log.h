/* Plays requests against a cache that never evicts, and gathers the changes that cost it hits.
 * No I/O. Sizes are weights. */
#pragma once

#include "proto/body_log.h"
#include "router/cli/explain_cause.h"
#include "router/insight/history.h"

enum { EXPLAIN_FINDINGS_MAX = 256 };

struct origin {
    const char *file;
    size_t line;
};

/* One cause in one place, with its first example. */
struct finding {
    char changed_at[PLACE_TEXT_BYTES];
    struct difference difference;
    struct origin before, after;
    uint64_t requests, lost;
};

struct explain_log {
    const char *file; /* the caller's to set before each is read */
    size_t requests;
    /* Over all requests but the first, which can only fill the cache. */
    uint64_t prompt, cached, lost;
    struct finding findings[EXPLAIN_FINDINGS_MAX];
    size_t finding_count;
    /* Where the second request parts from the first, whatever that costs; else no `requests`. */
    struct finding first_pair;

    struct history *history;
    void *cached_blocks; /* a tree of tsearch() */
    struct buf kept;     /* a struct kept_body for each request */
    size_t oldest_kept, kept_bytes;
    struct jreader *reader;
    struct key key, earlier_key;
    struct key_outline outline, earlier_outline;
    struct buf spelling, earlier_spelling;
};

/* `history_bytes` is for the outlines of earlier prompts. Null when out of memory. */
struct explain_log *explain_log_new(size_t history_bytes);
void explain_log_free(struct explain_log *log);

/* A body_log_visit. */
int explain_log_add(void *log, const struct logged_body *logged, struct error *error);
