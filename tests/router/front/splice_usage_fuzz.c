/* However a stream is cut into reads, the client gets the same bytes, and loses only usage. */
#include <assert.h>

#include "router/front/splice_usage.h"

static void filter_in_pieces(struct buf *out, struct jreader *reader, struct str stream,
                             size_t step)
{
    struct splice_usage filter = {};
    for (size_t at = 0; at < stream.len; at += step) {
        struct str piece = {stream.data + at, MIN(step, stream.len - at)};
        buf_put(out, splice_usage_pass(&filter, reader, piece));
        assert(filter.line.len <= SPLICE_USAGE_LINE_BYTES_MAX);
    }
    buf_put(out, splice_usage_rest(&filter));
    splice_usage_free(&filter);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str stream = {(const char *)data, size};
    struct buf whole = {}, pieces = {};
    struct jreader *reader = jreader_new();
    filter_in_pieces(&whole, reader, stream, size);
    filter_in_pieces(&pieces, reader, stream, 1 + size % 23);
    assert(str_equal(buf_str(&whole), buf_str(&pieces)));
    assert(str_contains(stream, "_tokens") || str_equal(buf_str(&whole), stream));
    buf_free(&whole);
    buf_free(&pieces);
    jreader_free(reader);
    return 0;
}
