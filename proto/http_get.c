#include "proto/http_get.h"

static struct http_get *owner(struct http_fetch *fetch)
{
    return CONTAINER_OF(fetch, struct http_get, fetch);
}

static void on_head(struct http_fetch *fetch, const struct http_head *head)
{
    owner(fetch)->status = head->status;
}

static void on_end(struct http_fetch *fetch, int status)
{
    struct http_get *get = owner(fetch);
    if (status || get->body.failed)
        get->status = status ? status : UV_ENOMEM;
    get->on_done(get);
}

static void on_body(struct http_fetch *fetch, struct str data, bool)
{
    buf_put(&owner(fetch)->body, data);
    if (owner(fetch)->body.len > HTTP_GET_BYTES_MAX) {
        http_fetch_cancel(fetch);
        fetch->problem = "the reply is over 8 MiB";
        on_end(fetch, UV_EMSGSIZE);
    }
}

static void start(struct http_get *get, struct http_pool *pool, struct str method,
                  const char *target, struct str headers, struct str body, int64_t silence_max_us,
                  http_get_done *on_done)
{
    static const struct http_fetch_events events = {on_head, on_body, on_end};
    buf_clear(&get->body);
    buf_clear(&get->headers);
    buf_put(&get->headers, headers);
    get->on_done = on_done;
    get->fetch = (struct http_fetch){.events = &events,
                                     .method = method,
                                     .target = str_from(target),
                                     .headers = buf_str(&get->headers),
                                     .body = body,
                                     .silence_max_us = silence_max_us};
    int status = http_fetch_start(&get->fetch, pool);
    if (status)
        on_end(&get->fetch, status);
}

void http_get_start(struct http_get *get, struct http_pool *pool, const char *target,
                    struct str headers, int64_t silence_max_us, http_get_done *on_done)
{
    start(get, pool, STR("GET"), target, headers, STR(""), silence_max_us, on_done);
}

void http_post_start(struct http_get *get, struct http_pool *pool, const char *target,
                     struct str headers, struct str body, int64_t silence_max_us,
                     http_get_done *on_done)
{
    start(get, pool, STR("POST"), target, headers, body, silence_max_us, on_done);
}

void http_get_cancel(struct http_get *get)
{
    http_fetch_cancel(&get->fetch);
    buf_free(&get->body);
    buf_free(&get->headers);
}
