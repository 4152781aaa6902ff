/* An answer in plain text: read from a worker's reply, and written as a reply again, streamed or
 * not, on chat and on messages. No I/O. */
#pragma once

#include "common/jread.h"
#include "proto/api.h"

/* Of an answer's text, and also of a whole reply or one event of a stream. */
enum { SEMANTIC_ANSWER_BYTES_MAX = 256 * 1024 };

struct semantic_answer {
    struct str text, model;
    struct str stop_sequence; /* that ended it, on messages; else empty */
};

enum semantic_reading_state {
    SEMANTIC_READING,
    SEMANTIC_WHOLE,    /* the model ended its turn, with text and without a tool call */
    SEMANTIC_UNUSABLE, /* cut short, failed, too long, or more than text */
};

/* Zero it, and set the first two. Reasoning is left out of the answer. */
struct semantic_reading {
    enum api api;
    bool streamed;

    enum semantic_reading_state state;
    struct buf pending, text, model, stop_sequence;
    bool ended_turn;
};

/* Takes the body of a reply with status 200. Uses `reader` for the call only. A stream is whole at
 * its closing event, and any other reply at semantic_reading_end(). */
void semantic_reading_feed(struct semantic_reading *reading, struct jreader *reader,
                           struct str data);
void semantic_reading_end(struct semantic_reading *reading, struct jreader *reader);
/* Borrows from `reading`. */
struct semantic_answer semantic_reading_answer(const struct semantic_reading *reading);
void semantic_reading_free(struct semantic_reading *reading);

struct semantic_reply_form {
    enum api api;
    bool streams, stream_usage;
    uint64_t id;
    int64_t created_s;
};

/* Appends a reply's body. Its usage is zero, since no token was computed. */
void semantic_answer_write(struct buf *out, const struct semantic_answer *answer,
                           const struct semantic_reply_form *form);
