/* Somewhere that workers are found: a Kubernetes Service or a DNS name. It lives on one loop. */
#pragma once

#include <uv.h>

#include "cluster/discovery/member.h"
#include "common/options.h"
#include "proto/url.h"

struct discovery_settings {
    struct option_list services, names;
    const char *api, *token_file, *ca_file;
    int ip_family;
    int64_t resync_us, dns_interval_us, timeout_us;
};

/* The choices of `--ip-family`, ending in null. */
extern const char *const ip_family_names[];

struct source;

struct source_kind {
    const char *name;
    void (*start)(struct source *source, uv_loop_t *loop);
    void (*stop)(struct source *source); /* only after start */
    void (*free)(struct source *source); /* once the loop has finished with it */
};

struct source {
    const struct source_kind *kind;
    const struct discovery_settings *settings;
    const char *name;      /* as it was given */
    const struct url *url; /* whose host the members stand for; null for pods */

    struct buf members; /* the last good list, settled */
    bool has_changed;   /* set with `members`; the reader clears it */
    bool has_answered;
    bool is_denied;   /* DNS last said that the name has no address, so `members` may be gone */
    int64_t heard_us; /* when `members` was last known to be right, or else the start */
    uint64_t failures;
    struct error failure; /* why `members` may be stale; empty while it is being followed */
    struct error advice;  /* what looks wrong with the list itself, or empty */
};

/* These read settings and files, and open no socket. Each borrows its arguments for the life of the
 * source, and returns null with `error` set. */
struct source *source_for_service(const char *service, const struct discovery_settings *settings,
                                  struct error *error);
struct source *source_for_name(const char *url, const struct discovery_settings *settings,
                               struct error *error);

/* ---- For the kinds ---- */

/* Takes `members`, unless it has run out of memory. */
void source_take(struct source *source, struct buf *members);
/* Each logs only a change. */
void source_fail(struct source *source, const struct error *failure);
void source_recover(struct source *source);
void source_advise(struct source *source, const struct error *advice);
