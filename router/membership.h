/* Keeps the fleet in step with discovery, on the control thread. Workers that are given by
 * `--worker` are reload.c's.
 *
 *   ready -> a worker <-> not ready: withheld, with its index
 *               |              |
 *               +--> terminating or gone: retired, while what it is answering goes on */
#pragma once

#include <jansson.h>

#include "router/demand.h"
#include "router/membership_settings.h"

struct router;

struct membership {
    struct demand demand; /* for the lanes too */

    struct router *router;
    const struct membership_settings *settings;
    struct source **sources;
    size_t source_count;
    uv_check_t after_io;
    uv_timer_t tick;
    int64_t started_us;     /* 0 until then */
    struct error shortfall; /* why a ready member could not be added; empty if all were */
};

/* Reads settings and files, and opens no socket. Borrows `settings`. Whatever the result: stop it,
 * let the loop finish, then free it. Both also take one that is only zeroed. */
int membership_init(struct membership *membership, struct router *router,
                    const struct membership_settings *settings, struct error *error);
void membership_start(struct membership *membership);
void membership_stop(struct membership *membership);
void membership_free(struct membership *membership);

/* Whether the first round is over: every source has answered, or the time for that has passed and
 * one has, or workers are listed. A router that has heard nothing must not look ready, or a rollout
 * would put it in the place of one that serves. */
bool membership_has_listed(const struct membership *membership);

/* Of discovery and of the demand. */
void membership_put_metrics(struct buf *out, struct membership *membership);
/* The same, for /workers. The caller owns it. */
json_t *membership_describe(const struct membership *membership);
