/* Streams the cache's changes to routers, as proto/kv_events.proto lays down.
 *
 *   connect --> awaiting a snapshot --> live --> too far behind
 *                      ^____________________________/  once it has read what was sent */
#pragma once

#include "proto/http_server.h"
#include "worker/serve/runner.h"

enum { FEED_SUBSCRIBERS_MAX = 128 };

struct feed {
    struct runner *runner;
    uint64_t start_id;
    struct list subscribers;
    size_t subscriber_count;
    struct engine_stats sent; /* the figures that subscribers have */
};

void feed_init(struct feed *feed, struct runner *runner, uint64_t start_id);
/* Takes over the call. */
void feed_subscribe(struct feed *feed, struct http_call *call, struct str headers);
void feed_deliver(struct feed *feed, const struct runner_delivery *delivery);
/* Call every KV_EVENTS_HEARTBEAT_US. */
void feed_heartbeat(struct feed *feed);
/* Ends every stream. */
void feed_close(struct feed *feed);
