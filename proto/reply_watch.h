/* Watches an engine's reply go by, for its first token and its usage. It changes nothing, holds
 * nothing back, and keeps at most REPLY_WINDOW_BYTES. No I/O. */
#pragma once

#include "common/jread.h"

/* Usage comes at the end of an event or a body, so only that much of a long one is kept. */
enum { REPLY_WINDOW_BYTES = 16 * 1024 };
enum { REPLY_ID_BYTES = 96 };

/* Each is -1 until the engine reports it. */
struct reply_usage {
    int64_t prompt_tokens; /* all of them, the cached included, whichever API */
    int64_t cached_tokens, output_tokens;
    int64_t written_5m_tokens, written_1h_tokens; /* to the cache; parts of the prompt */
};

struct reply_watch {
    bool streamed;    /* server-sent events */
    bool first_token; /* output has begun; a role, a ping or `message_start` is not output */
    bool finished;    /* the stream's closing event has come */
    int error_status; /* of an error event that came before any output, else 0 */
    struct reply_usage usage;
    char id[REPLY_ID_BYTES]; /* the response's, once it has been seen, if `wants_id` is set */
    bool wants_id;
    bool opens_with_output; /* set it for an engine that says nothing before its first token */

    struct buf window;  /* the end of the unfinished line, or of the body */
    struct buf opening; /* the reply's first bytes, until they have shown the id */
    bool clipped, in_event;
    int64_t uncached_tokens, written_tokens; /* Anthropic's other two parts of the prompt */
};

void reply_watch_init(struct reply_watch *reply, bool streamed);
/* Uses `reader` for the call only. */
void reply_watch_feed(struct reply_watch *reply, struct jreader *reader, struct str data);
/* At the body's end, or on failure. Frees the window. */
void reply_watch_end(struct reply_watch *reply, struct jreader *reader);

/* Whether an event of our own could be put here. */
bool reply_watch_between_events(const struct reply_watch *reply);
