/* The prefills that one worker has been sent and has not answered, oldest first.
 *
 * The engine is taken to work on the oldest. One that streams stays until its first token; one that
 * does not gives no such sign, and leaves when the cost model says that it is done. */
#pragma once

#include "common/list.h"
#include "router/route/cost.h"

/* Its owner keeps it in place while it is pending. */
struct backlog_item {
    struct list link;
    struct prefill prefill;
    bool streams, pending;
};

struct backlog {
    struct list items;
    uint32_t count;
    struct prefill total;
    int64_t started_us; /* when the oldest began to be served */
};

void backlog_init(struct backlog *backlog);
void backlog_add(struct backlog *backlog, struct backlog_item *item, int64_t now_us);
/* Does nothing to one that is no longer pending. */
void backlog_remove(struct backlog *backlog, struct backlog_item *item, const struct cost *cost,
                    int64_t now_us);
/* Drops the unstreamed items whose time has passed. */
void backlog_advance(struct backlog *backlog, const struct cost *cost, int64_t now_us);

/* Null if there is none. */
const struct backlog_item *backlog_oldest(const struct backlog *backlog);

/* The time still needed. It falls as time passes, but by no more than the oldest's cost or
 * one chunk, since the rest have not begun. */
double backlog_us(const struct backlog *backlog, const struct cost *cost, int64_t now_us);

/* When the oldest will leave by itself; INT64_MAX if it will not. */
int64_t backlog_shrinks_at_us(const struct backlog *backlog, const struct cost *cost);

/* When the time still needed may fall to `level_us` with no news from the worker; INT64_MAX if it
 * cannot. */
int64_t backlog_falls_at_us(const struct backlog *backlog, const struct cost *cost,
                            double level_us);
