/* Replays the file of --warm to an engine that has joined or restarted, and to each when the file
 * changes. One call at a time, on the control thread.
 *
 *   owed --its probe passes--> replaying --the file's end, or the timeout--> over
 *
 * Until it is over a cold engine `is_warming`, and gets traffic only if no other can take it. A
 * call that fails is passed over. */
#pragma once

#include <sys/stat.h>

#include "proto/http_get.h"
#include "proto/key.h"
#include "router/front/splice.h"
#include "router/upstream/warm_file.h"

struct router;
struct upstream;

/* What all of a router's replays share. A zeroed one replays nothing. */
struct warm_source {
    const char *path;
    int64_t timeout_us;
    const struct splice_settings *splices;

    struct warm_file *file;
    struct stat status; /* of the file when it was read */
    uint64_t version;   /* how many times that has succeeded */
    int64_t checked_us;
};

/* Fill in the first three, with a null path for none. */
int warm_source_open(struct warm_source *source, const struct credentials *credentials,
                     struct error *error);
void warm_source_close(struct warm_source *source);

struct warm_replay {
    struct warm_source *source;
    struct router *router;
    struct upstream *engine;
    struct http_pool *pool;
    bool owed;
    uint64_t version; /* of the source, when the last replay began */

    struct warm_file *file; /* null unless it is replaying */
    struct credentials *credentials;
    struct warm_walk walk;
    unsigned rank;
    int64_t began_us;
    size_t loaded, failed;
    struct http_get call;
    struct buf body;
    struct key key;
};

/* For an engine that is not in the fleet yet. Borrows all that it is given. */
void warm_init(struct warm_replay *replay, struct warm_source *source, struct router *router,
               struct upstream *engine, struct http_pool *pool);
/* The engine has lost its cache. */
void warm_again(struct warm_replay *replay);
/* Call often, and only once the engine is in the fleet. */
void warm_tick(struct warm_replay *replay);
/* Whether the engine is up and its replay is not over. */
bool warm_is_pending(const struct warm_replay *replay);
void warm_stop(struct warm_replay *replay);
