#include "router/upstream/cache_feed.h"

#include "common/log.h"
#include "router/upstream/sharing.h"

enum {
    HEARTBEATS_MISSED_MAX = 5,
    HASHES_PER_LOCK = 512, /* so that a snapshot does not keep requests waiting */
};

static struct cache_feed *owner(struct http_fetch *fetch)
{
    return CONTAINER_OF(fetch, struct cache_feed, fetch);
}

void cache_feed_init(struct cache_feed *feed, struct router *router, struct upstream *worker)
{
    *feed = (struct cache_feed){.router = router, .worker = worker};
}

void cache_feed_stop(struct cache_feed *feed)
{
    struct fleet *fleet = feed->router->fleet;
    http_fetch_cancel(&feed->fetch);
    kv_events_reader_close(&feed->reader);
    buf_free(&feed->headers);
    feed->live = false;
    int64_t now_us = fleet_lock(fleet);
    route_worker_set_exact(fleet->route, feed->worker->number, false);
    fleet_unlock(fleet, now_us);
}

static void give_up(struct cache_feed *feed, const char *why)
{
    if (!feed->complained)
        log_warn("no cache events from worker %s: %s", feed->worker->name, why);
    feed->complained = true;
    cache_feed_stop(feed);
}

void cache_feed_report(struct cache_feed *feed)
{
    struct fleet *fleet = feed->router->fleet;
    int64_t now_us = fleet_lock(fleet);
    route_worker_report(fleet->route, feed->worker->number, &feed->report, now_us);
    fleet_unlock(fleet, now_us);
}

static void apply_blocks(struct cache_feed *feed, const Warmpath__KvBlocks *blocks)
{
    static const enum route_tier tiers[] = {[WARMPATH__KV_TIER__KV_TIER_GONE] = ROUTE_TIER_NONE,
                                            [WARMPATH__KV_TIER__KV_TIER_HOST] = ROUTE_TIER_HOST,
                                            [WARMPATH__KV_TIER__KV_TIER_DEVICE] =
                                                ROUTE_TIER_DEVICE};
    struct fleet *fleet = feed->router->fleet;
    for (size_t done = 0; done < blocks->n_hashes; done += HASHES_PER_LOCK) {
        int64_t now_us = fleet_lock(fleet);
        route_worker_blocks(fleet->route, feed->worker->number, tiers[blocks->tier],
                            blocks->hashes + done,
                            MIN(blocks->n_hashes - done, (size_t)HASHES_PER_LOCK));
        fleet_unlock(fleet, now_us);
    }
}

static void apply(struct cache_feed *feed, const Warmpath__KvEvents *events)
{
    struct fleet *fleet = feed->router->fleet;
    feed->saw_restart |= feed->reader.restarted;
    if (feed->reader.restarted)
        sharing_forget(feed->router->sharing, feed->worker);
    if (events->snapshot_begins) {
        fleet->knows_blocks = true;
        int64_t now_us = fleet_lock(fleet);
        route_worker_set_exact(fleet->route, feed->worker->number, true);
        fleet_unlock(fleet, now_us);
    }
    feed->used_tokens = (int64_t)MIN(events->used_tokens, UINT64_C(1) << 40);
    feed->report = (struct route_report){
        .waiting = events->waiting,
        .running = events->running,
        .kv_capacity_tokens = (int64_t)MIN(events->device_capacity_tokens, UINT64_C(1) << 40),
        .host_capacity_tokens = (int64_t)MIN(events->host_capacity_tokens, UINT64_C(1) << 40),
        .kv_usage = events->kv_usage,
    };
    cache_feed_report(feed);
    for (size_t i = 0; i < events->n_blocks; i++)
        apply_blocks(feed, events->blocks[i]);
    if (events->snapshot_ends) {
        feed->live = true;
        feed->complained = false;
    }
}

static void on_head(struct http_fetch *fetch, const struct http_head *head)
{
    if (head->status != 200)
        give_up(owner(fetch), "it does not serve " KV_EVENTS_PATH);
}

static void on_body(struct http_fetch *fetch, struct str data, bool)
{
    struct cache_feed *feed = owner(fetch);
    struct error error;
    enum kv_events_result result;
    while ((result = kv_events_next(&feed->reader, &data, &error)) == KV_EVENTS_MESSAGE)
        apply(feed, feed->reader.events);
    if (result == KV_EVENTS_BAD)
        give_up(feed, error.message);
}

/* If the worker is gone, its probe will say so. */
static void on_end(struct http_fetch *fetch, int)
{
    cache_feed_stop(owner(fetch));
}

void cache_feed_follow(struct cache_feed *feed, struct http_pool *pool)
{
    static const struct http_fetch_events events = {on_head, on_body, on_end};
    if (feed->fetch.link)
        return;
    buf_clear(&feed->headers);
    buf_put(&feed->headers, buf_str(&feed->router->credentials->worker_key_header));
    feed->fetch =
        (struct http_fetch){.events = &events,
                            .method = STR("GET"),
                            .target = STR(KV_EVENTS_PATH),
                            .headers = buf_str(&feed->headers),
                            .silence_max_us = HEARTBEATS_MISSED_MAX * KV_EVENTS_HEARTBEAT_US};
    http_fetch_start(&feed->fetch, pool);
}
