/* Follows the cache events of one of our own workers into the index, on the control thread. */
#pragma once

#include "proto/kv_events.h"
#include "router/router.h"

struct cache_feed {
    struct router *router;
    struct upstream *worker;
    struct http_fetch fetch;
    struct buf headers;
    struct kv_events_reader reader;
    struct route_report report; /* the latest */
    int64_t used_tokens;        /* in both tiers, as of that */
    bool live;                  /* a whole snapshot has come on this connection */
    bool complained;
    bool saw_restart; /* for the monitor to clear */
};

void cache_feed_init(struct cache_feed *feed, struct router *router, struct upstream *worker);
/* Connects, unless it is connected. */
void cache_feed_follow(struct cache_feed *feed, struct http_pool *pool);
/* The index goes back to inferring the worker's cache. */
void cache_feed_stop(struct cache_feed *feed);

/* Tells the route that the latest queue still stands, since the worker sends only changes. */
void cache_feed_report(struct cache_feed *feed);

static inline bool cache_feed_is_live(const struct cache_feed *feed)
{
    return feed->live;
}

static inline bool cache_feed_is_loading(const struct cache_feed *feed)
{
    return feed->fetch.link && !feed->live;
}
