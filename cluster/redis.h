/* One connection to Redis, which logs in, notices silence and connects again by itself.
 *
 * hiredis reads the replies. The socket is our own wire, since hiredis 0.14's libuv adapter reports
 * no connection errors. */
#pragma once

#include <hiredis/hiredis.h>

#include "proto/url.h"
#include "proto/wire.h"

struct redis_server {
    struct url url;
    struct buf password;
    long database;
    struct tls_context *tls; /* borrowed; set it if the URL is secure */
};

/* The password in `password_path`, if that is given, wins over the URL's. */
int redis_server_parse(struct redis_server *server, const char *url, const char *password_path,
                       struct error *error);
void redis_server_free(struct redis_server *server);

struct redis;
typedef void redis_reply_fn(struct redis *redis, const redisReply *reply, uint64_t tag);

struct redis_events {
    void (*on_up)(struct redis *redis);
    void (*on_down)(struct redis *redis, const char *why);       /* also after a failed attempt */
    void (*on_message)(struct redis *redis, struct str payload); /* from a subscription */
};

struct redis {
    bool up;

    const struct redis_server *server;
    const struct redis_events *events;
    struct wire wire;
    uv_timer_t timer;
    redisReader *reader;                    /* while the wire is open */
    redisReplyObjectFunctions reply_makers; /* for hiredis before 1.0 */
    struct buf awaited;                     /* who takes each coming reply */
    size_t answered;
    struct error refusal;
    bool stopped;
};

/* Borrows `server`. After redis_stop(), let the loop finish before freeing `redis`. */
void redis_start(struct redis *redis, uv_loop_t *loop, const struct redis_server *server,
                 const struct redis_events *events);
void redis_stop(struct redis *redis);

/* Queues a command for the next flush. It is dropped while Redis is down, and its reply may never
 * come. `on_reply` may be null. */
void redis_command(struct redis *redis, redis_reply_fn *on_reply, uint64_t tag,
                   const struct str *words, size_t count);
void redis_flush(struct redis *redis);
/* Drops the connection over an error reply that makes it useless, and tries again later. */
void redis_give_up(struct redis *redis, const redisReply *refusal);

#define REDIS_WORDS(...)                                                                           \
    (const struct str[]){__VA_ARGS__},                                                             \
        sizeof((const struct str[]){__VA_ARGS__}) / sizeof(struct str)
