/* Joins the fleet to the other routers through Redis, on the control thread. A request never waits
 * for it. Every function takes null, for a router without Redis. */
#pragma once

#include "router/router.h"

/* Null with `error` set. Stop it, let the loop finish, then free it. */
struct sharing *sharing_start(struct router *router, struct error *error);
void sharing_stop(struct sharing *sharing);
void sharing_free(struct sharing *sharing);

bool sharing_is_up(const struct sharing *sharing);
/* Whether the tables have been read, or could not be. */
bool sharing_has_loaded(const struct sharing *sharing);

/* From any lane. Copies the key. */
void sharing_sent(struct sharing *sharing, const struct upstream *worker, const struct key *key);
void sharing_refused(struct sharing *sharing, const struct upstream *worker,
                     const struct route_request *request);
void sharing_stored(struct sharing *sharing, const struct response_owner *owner);

/* A worker has joined, and other routers may have been using it. */
void sharing_load(struct sharing *sharing, const struct upstream *worker);

/* The worker's cache is empty, so its table is wrong. */
void sharing_forget(struct sharing *sharing, const struct upstream *worker);
