/* Any bytes give the same messages whole or one at a time, in bounded memory. */
#include <assert.h>

#include "proto/kv_events.h"

/* Writes out again all that it could read. */
static void read_in_pieces(struct str wire, size_t piece, struct buf *out)
{
    struct kv_events_reader reader = {};
    struct error error;
    enum kv_events_result result = KV_EVENTS_MORE;
    for (size_t at = 0; at < wire.len && result == KV_EVENTS_MORE; at += piece) {
        struct str input = {wire.data + at, MIN(piece, wire.len - at)};
        while ((result = kv_events_next(&reader, &input, &error)) == KV_EVENTS_MESSAGE)
            kv_events_write(out, reader.events);
        assert(reader.frame.len <= KV_EVENTS_BYTES_MAX + sizeof(uint32_t));
    }
    kv_events_reader_close(&reader);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str wire = {(const char *)data, size};
    struct buf whole = {}, bytewise = {};
    read_in_pieces(wire, size, &whole);
    read_in_pieces(wire, 1, &bytewise);
    assert(str_equal(buf_str(&whole), buf_str(&bytewise)));
    buf_free(&whole);
    buf_free(&bytewise);
    return 0;
}
