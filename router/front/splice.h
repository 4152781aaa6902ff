/* Edits to a request's body that keep the rest of its bytes. No I/O.
 *
 * `text` is always a JSON object, and `body` was borrowed from it. What is removed becomes spaces,
 * so nothing moves, and what is added goes last. Out of memory marks `text` as failed. */
#pragma once

#include "common/jread.h"
#include "proto/api.h"

/* Removes the members that `drops` names, which ends the life of their values. The object may be
 * left with a comma at its end, so splice_reopen() must follow. */
void splice_drop_members(struct buf *text, const struct jvalue *body,
                         bool (*drops)(struct str name));
/* Leaves `text` ready for more members, and a closing brace. Ends the life of its values. */
void splice_reopen(struct buf *text);

/* ---- The edits that an operator may ask for ---- */

struct splice_settings {
    bool drop_billing_line; /* Claude Code's, at the head of the system prompt */
    bool sort_tools;        /* by name */
    bool stream_usage;      /* on streams of chat and completions */
};

/* Edits that leave the key as it is wait here, which spares a second parse. Zero it first. */
struct splice_plan {
    size_t blank_from, blank_to;
    bool moves_quote; /* the blank is the head of a string */
    bool appends_usage;
    bool hides_usage; /* the client did not ask for it: see splice_usage.h */
};

/* Returns the body to key, which has the key that the finished text will have. If that is not
 * `body`, whose life then ends, it comes from `reader`, and is null with `error` set if that
 * fails. A null `body` is returned as it is. */
const struct jvalue *splice_begin(struct splice_plan *plan, const struct splice_settings *settings,
                                  enum api api, struct buf *text, const struct jvalue *body,
                                  struct jreader *reader, struct error *error);
/* Ends the life of the values. Members may have been dropped and added in between. */
void splice_finish(const struct splice_plan *plan, struct buf *text);
