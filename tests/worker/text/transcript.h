/* Writes down what a reply reader reports. */
#pragma once

#include "worker/text/reply.h"

/* Feeds `text` in pieces of about `piece_len` bytes, and appends the parts to `out` as
 * `[content]`, `(reasoning)` and `<name arguments>`, with neighbours of one kind joined. Unless
 * `finish` is set, what the reader holds back is left out. Aborts on a part that is not UTF-8. */
void transcribe(struct reply_format format, struct str text, size_t piece_len, bool finish,
                struct buf *out);
