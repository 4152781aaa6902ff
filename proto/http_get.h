/* A GET or a POST whose whole reply is wanted at once. */
#pragma once

#include "proto/http_client.h"

enum { HTTP_GET_BYTES_MAX = 8 * 1024 * 1024 };

struct http_get;
/* May start the same get again, which ends the life of its `body`. */
typedef void http_get_done(struct http_get *get);

/* A zeroed one is idle. */
struct http_get {
    int status; /* HTTP's, or a negative libuv error */
    struct buf body;

    struct http_fetch fetch;
    struct buf headers;
    http_get_done *on_done;
};

/* Borrows `target`, and copies `headers`. Without memory, `on_done` is called before it returns. */
void http_get_start(struct http_get *get, struct http_pool *pool, const char *target,
                    struct str headers, int64_t silence_max_us, http_get_done *on_done);
/* The same as a POST. Borrows `body` until it is done or cancelled. */
void http_post_start(struct http_get *get, struct http_pool *pool, const char *target,
                     struct str headers, struct str body, int64_t silence_max_us,
                     http_get_done *on_done);
/* Also frees what a finished one holds. */
void http_get_cancel(struct http_get *get);

static inline bool http_get_is_running(const struct http_get *get)
{
    return get->fetch.link != nullptr;
}
