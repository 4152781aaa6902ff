#include "proto/kv_events.h"

#include <endian.h>
#include <inttypes.h>

enum { LENGTH_BYTES = sizeof(uint32_t) };

void kv_events_write(struct buf *out, const Warmpath__KvEvents *events)
{
    size_t len = warmpath__kv_events__get_packed_size(events);
    uint32_t prefix = htole32((uint32_t)len);
    buf_append(out, &prefix, LENGTH_BYTES);
    char *space = buf_reserve(out, len);
    if (space)
        out->len += warmpath__kv_events__pack(events, (uint8_t *)space);
}

/* Moves input to the frame until that holds `len` bytes, and says whether it does. */
static bool gather(struct buf *frame, struct str *input, size_t len)
{
    size_t count = frame->len < len ? MIN(len - frame->len, input->len) : 0;
    buf_append(frame, input->data, count);
    *input = str_skip(*input, count);
    return frame->len >= len;
}

static int check_message(const struct kv_events_reader *reader, struct error *error)
{
    const Warmpath__KvEvents *events = reader->events;
    if (!events)
        return error_set(error, "a message cannot be decoded");
    if (events->version != KV_EVENTS_VERSION)
        return error_set(error, "the stream has version %" PRIu32 ", and this program reads %d",
                         events->version, KV_EVENTS_VERSION);
    if (events->sequence != reader->next_sequence)
        return error_set(error, "message %" PRIu64 " came in place of message %" PRIu64,
                         events->sequence, reader->next_sequence);
    if (events->sequence == 0 && !events->snapshot_begins)
        return error_set(error, "the stream does not open with a snapshot");
    if (events->sequence > 0 && events->start_id != reader->start_id)
        return error_set(error, "the worker's identity changed inside a stream");
    if (!(events->kv_usage >= 0 && events->kv_usage <= 1))
        return error_set(error, "a KV usage of %g is not a share", events->kv_usage);
    if (events->device_capacity_tokens > UINT32_MAX || events->host_capacity_tokens > UINT32_MAX)
        return error_set(error, "a capacity is over %" PRIu32 " tokens", UINT32_MAX);
    for (size_t i = 0; i < events->n_blocks; i++)
        if ((unsigned)events->blocks[i]->tier > WARMPATH__KV_TIER__KV_TIER_DEVICE)
            return error_set(error, "tier %d is unknown", (int)events->blocks[i]->tier);
    return 0;
}

static void drop_message(struct kv_events_reader *reader)
{
    warmpath__kv_events__free_unpacked(reader->events, nullptr);
    reader->events = nullptr;
}

enum kv_events_result kv_events_next(struct kv_events_reader *reader, struct str *input,
                                     struct error *error)
{
    drop_message(reader);
    struct buf *frame = &reader->frame;
    uint32_t len = 0;
    if (gather(frame, input, LENGTH_BYTES)) {
        memcpy(&len, frame->data, LENGTH_BYTES);
        len = le32toh(len);
    }
    if (len > KV_EVENTS_BYTES_MAX) {
        error_set(error, "a message of %" PRIu32 " bytes is over the limit of %d", len,
                  KV_EVENTS_BYTES_MAX);
        return KV_EVENTS_BAD;
    }
    bool whole = gather(frame, input, LENGTH_BYTES + (size_t)len);
    if (frame->failed) {
        error_set(error, "out of memory");
        return KV_EVENTS_BAD;
    }
    if (!whole)
        return KV_EVENTS_MORE;

    reader->events =
        warmpath__kv_events__unpack(nullptr, len, (uint8_t *)frame->data + LENGTH_BYTES);
    buf_clear(frame);
    if (check_message(reader, error))
        return KV_EVENTS_BAD;
    reader->restarted = reader->heard && reader->events->start_id != reader->start_id;
    reader->heard = true;
    reader->start_id = reader->events->start_id;
    reader->next_sequence++;
    return KV_EVENTS_MESSAGE;
}

void kv_events_reader_close(struct kv_events_reader *reader)
{
    drop_message(reader);
    buf_free(&reader->frame);
    reader->next_sequence = 0;
}
