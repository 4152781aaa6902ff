#include "worker/serve/feed.h"

#include <math.h>
#include <stdlib.h>

#include "proto/kv_events.h"

/* Written to a subscriber that has stopped reading, before it is left for a new snapshot. */
constexpr size_t BACKLOG_BYTES_MAX = 256 * KIB;
/* A smaller move in KV usage waits for the next message. */
constexpr double USAGE_STEP = 0.01;

enum { RUNS_MAX = 256 };

enum subscriber_state { AWAITING_SNAPSHOT, LIVE, BEHIND };

struct subscriber {
    struct list link;
    struct feed *feed;
    struct http_call *call;
    enum subscriber_state state;
    uint64_t sequence;
    bool blocked;
    size_t backlog_bytes; /* written while blocked */
};

static const Warmpath__KvTier wire_tiers[] = {
    [ENGINE_TIER_GONE] = WARMPATH__KV_TIER__KV_TIER_GONE,
    [ENGINE_TIER_HOST] = WARMPATH__KV_TIER__KV_TIER_HOST,
    [ENGINE_TIER_DEVICE] = WARMPATH__KV_TIER__KV_TIER_DEVICE,
};

void feed_init(struct feed *feed, struct runner *runner, uint64_t start_id)
{
    *feed = (struct feed){.runner = runner, .start_id = start_id};
    list_init(&feed->subscribers);
}

static void forget(void *owner)
{
    struct subscriber *subscriber = owner;
    list_remove(&subscriber->link);
    subscriber->feed->subscriber_count--;
    free(subscriber);
}

static void write_message(struct subscriber *subscriber, Warmpath__KvEvents *message,
                          struct buf *out)
{
    const struct feed *feed = subscriber->feed;
    message->version = KV_EVENTS_VERSION;
    message->start_id = feed->start_id;
    message->sequence = subscriber->sequence++;
    message->device_capacity_tokens = feed->sent.device_capacity_tokens;
    message->host_capacity_tokens = feed->sent.host_capacity_tokens;
    message->waiting = feed->sent.waiting;
    message->running = feed->sent.running;
    message->kv_usage = feed->sent.kv_usage;
    message->used_tokens = feed->sent.device_used_tokens + feed->sent.host_used_tokens;
    /* A heartbeat may come before the first snapshot, and then opens it. */
    message->snapshot_begins |= message->sequence == 0;
    kv_events_write(out, message);
}

/* As many messages as the marks need, and at least one. */
static void write_marks(struct subscriber *subscriber, const struct runner_marks *marks,
                        bool is_snapshot, struct buf *out)
{
    const uint8_t *tiers = (const uint8_t *)marks->tiers.data;
    size_t at = 0, count = marks->tiers.len;
    do {
        Warmpath__KvBlocks runs[RUNS_MAX], *pointers[RUNS_MAX];
        Warmpath__KvEvents message = WARMPATH__KV_EVENTS__INIT;
        message.blocks = pointers;
        message.snapshot_begins = is_snapshot && at == 0;
        size_t end = MIN(count, at + KV_EVENTS_HASHES_MAX);
        while (at < end && message.n_blocks < RUNS_MAX) {
            Warmpath__KvBlocks *run = &runs[message.n_blocks];
            pointers[message.n_blocks++] = run;
            warmpath__kv_blocks__init(run);
            run->tier = wire_tiers[tiers[at]];
            run->hashes = (uint64_t *)marks->keys.data + at;
            for (uint8_t tier = tiers[at]; at < end && tiers[at] == tier; at++)
                run->n_hashes++;
        }
        message.snapshot_ends = is_snapshot && at == count;
        write_message(subscriber, &message, out);
    } while (at < count);
}

/* Frees `out`, and the subscriber too if its stream cannot go on. */
static void send_out(struct subscriber *subscriber, struct buf *out)
{
    if (out->failed) {
        http_reply_abort(subscriber->call);
        forget(subscriber);
    } else if (out->len) {
        subscriber->backlog_bytes += subscriber->blocked ? out->len : 0;
        http_reply_write(subscriber->call, buf_str(out));
        subscriber->blocked = !http_reply_flush(subscriber->call);
        if (!subscriber->blocked)
            subscriber->backlog_bytes = 0;
        else if (subscriber->backlog_bytes > BACKLOG_BYTES_MAX)
            subscriber->state = BEHIND;
    }
    buf_free(out);
}

static void await_snapshot(struct subscriber *subscriber)
{
    subscriber->state = AWAITING_SNAPSHOT;
    runner_ask_snapshot(subscriber->feed->runner);
}

static void on_drained(void *owner)
{
    struct subscriber *subscriber = owner;
    subscriber->blocked = false;
    subscriber->backlog_bytes = 0;
    if (subscriber->state == BEHIND)
        await_snapshot(subscriber);
}

void feed_subscribe(struct feed *feed, struct http_call *call, struct str headers)
{
    struct subscriber *subscriber =
        feed->subscriber_count < FEED_SUBSCRIBERS_MAX ? calloc(1, sizeof *subscriber) : nullptr;
    if (!subscriber) {
        http_reply_error(call, 503, STR(""), nullptr, "there is no room for subscriber %zu",
                         feed->subscriber_count + 1);
        return;
    }
    subscriber->feed = feed;
    subscriber->call = call;
    list_append(&feed->subscribers, &subscriber->link);
    feed->subscriber_count++;
    call->owner = subscriber;
    call->on_gone = forget;
    call->on_drained = on_drained;
    http_reply_begin(call, 200, headers, HTTP_LENGTH_UNKNOWN);
    await_snapshot(subscriber);
}

void feed_deliver(struct feed *feed, const struct runner_delivery *delivery)
{
    if (list_empty(&feed->subscribers))
        return;
    struct engine_stats now;
    runner_stats(feed->runner, &now);
    bool changed = delivery->changes.tiers.len || now.waiting != feed->sent.waiting ||
                   now.running != feed->sent.running ||
                   fabs(now.kv_usage - feed->sent.kv_usage) >= USAGE_STEP;
    if (!changed && !delivery->has_snapshot)
        return;
    feed->sent = now;

    LIST_EACH (link, &feed->subscribers) {
        struct subscriber *subscriber = CONTAINER_OF(link, struct subscriber, link);
        struct buf out = {};
        if (subscriber->state == AWAITING_SNAPSHOT && delivery->has_snapshot) {
            write_marks(subscriber, &delivery->snapshot, true, &out);
            subscriber->state = LIVE;
        }
        if (subscriber->state == LIVE && changed)
            write_marks(subscriber, &delivery->changes, false, &out);
        send_out(subscriber, &out);
    }
}

void feed_heartbeat(struct feed *feed)
{
    runner_stats(feed->runner, &feed->sent);
    LIST_EACH (link, &feed->subscribers) {
        struct subscriber *subscriber = CONTAINER_OF(link, struct subscriber, link);
        struct buf out = {};
        if (subscriber->state != BEHIND)
            write_marks(subscriber, &(struct runner_marks){}, false, &out);
        send_out(subscriber, &out);
    }
}

void feed_close(struct feed *feed)
{
    LIST_EACH (link, &feed->subscribers) {
        struct subscriber *subscriber = CONTAINER_OF(link, struct subscriber, link);
        http_reply_end(subscriber->call);
        forget(subscriber);
    }
}
