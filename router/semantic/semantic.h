/* The semantic cache as the router holds it: the store, the way to the embedder, and counts.
 *
 * Every function takes null, for a router without one. A call's own part is in call.h. */
#pragma once

#include "proto/http_client.h"
#include "proto/http_server.h"
#include "router/semantic/store.h"

struct semantic_settings {
    const char *embedder; /* its URL; null turns the cache off */
    const char *model, *key_file;
    double threshold;
    int64_t ttl_us, timeout_us, mib, question_bytes_max;
};

enum semantic_result {
    SEMANTIC_HIT,
    SEMANTIC_MISS,
    SEMANTIC_BYPASS,  /* the call is not of a kind that the cache answers */
    SEMANTIC_FAILURE, /* a miss for want of an embedding, or of time */
    SEMANTIC_RESULT_COUNT,
};

struct semantic {
    struct semantic_settings settings;
    struct semantic_store *store;
    struct url url;
    const char *target;
    struct tls_context *tls;
    struct buf headers;
    struct buf body_opening; /* of a call to the embedder, up to its input */
    _Atomic uint64_t results[SEMANTIC_RESULT_COUNT];
    _Atomic int64_t next_warning_us;
    struct http_pool pools[]; /* one for each lane, which sets it up on first use */
};

/* Sets `*opened`, to null if there is no embedder. Free it after the lanes have ended. */
int semantic_open(struct semantic **opened, const struct semantic_settings *settings, size_t lanes,
                  const char *ca_file, bool tls_verify, struct error *error);
void semantic_free(struct semantic *semantic);
/* On that lane, once its calls have ended. */
void semantic_close_lane(struct semantic *semantic, size_t lane);

/* ---- For the control thread ---- */

/* Gives back the memory of expired answers. */
void semantic_tick(struct semantic *semantic);
void semantic_put_metrics(struct buf *out, const struct semantic *semantic);

#define SEMANTIC_ADMIN_PATH "/semantic-cache"
/* Answers a DELETE of that path, which may have `tenant` and `model` in its query. The caller has
 * checked the admin token. */
void semantic_invalidate(struct semantic *semantic, struct http_call *call);

/* Stands for a tenant's or a model's name in a `semantic_owner`. Never 0. */
uint64_t semantic_name_hash(struct str name);
