/* Takes the usage event out of a stream whose client did not ask for it. That event has no choices,
 * so code that reads `chunk.choices[0]` would fail on it. No I/O. */
#pragma once

#include "common/jread.h"

/* An unfinished line is held back until it ends or is this long, which no usage event is. */
enum { SPLICE_USAGE_LINE_BYTES_MAX = 8 * 1024 };

/* A zeroed one is ready. */
struct splice_usage {
    struct buf line, out;
    bool in_long_line, after_usage;
    bool failed; /* bytes were lost for want of memory, so the stream must not end cleanly */
};

/* Each returns what the client is to get, valid until the next call.
 * `reader` is used for the call only. */
struct str splice_usage_pass(struct splice_usage *filter, struct jreader *reader, struct str data);
/* At the stream's end. */
struct str splice_usage_rest(const struct splice_usage *filter);
void splice_usage_free(struct splice_usage *filter);
