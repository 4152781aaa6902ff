/* The framing of a worker's cache events (proto/kv_events.proto), written and read. No I/O. */
#pragma once

#include "common/buf.h"
#include "proto/kv_events.pb-c.h"

#define KV_EVENTS_PATH "/warmpath/kv-events"
/* A worker sends at least this often, so a longer silence means that the connection is lost. */
constexpr int64_t KV_EVENTS_HEARTBEAT_US = SECOND_US;

enum {
    KV_EVENTS_VERSION = 1,
    KV_EVENTS_HASHES_MAX = 8192, /* that a writer puts in one message */
    KV_EVENTS_BYTES_MAX = 256 * 1024,
};

/* Appends `events` behind its length. */
void kv_events_write(struct buf *out, const Warmpath__KvEvents *events);

/* One for each worker, kept across its connections. A zeroed one is ready. */
struct kv_events_reader {
    /* Valid from KV_EVENTS_MESSAGE until the next call. Its tiers are known ones, and its
     * `kv_usage` lies in [0, 1]. */
    Warmpath__KvEvents *events;
    bool restarted; /* this message comes from a later start of the worker than the one before it */

    struct buf frame;
    uint64_t start_id, next_sequence;
    bool heard;
};

enum kv_events_result {
    KV_EVENTS_MORE, /* the input is used up */
    KV_EVENTS_MESSAGE,
    KV_EVENTS_BAD, /* broken, of another version, or after a gap: connect again for a snapshot */
};

/* Advances `input`, the reply's body, to the next message. Call until it returns another result. */
enum kv_events_result kv_events_next(struct kv_events_reader *reader, struct str *input,
                                     struct error *error);

/* Call when a connection ends. Frees all that the reader holds, and leaves it ready for the next
 * connection, still knowing which start of the worker it heard last. */
void kv_events_reader_close(struct kv_events_reader *reader);
