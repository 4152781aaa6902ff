/* The long strings of a JSON text, which a skim cuts out before the parser sees it. They are most
 * of a prompt, and finding their ends takes a third of the time that validating them would.
 *
 *   {"role": "user", "content": "Once upon a time ..."}
 *   {"role": "user", "content": ""}                       and one gap */
#pragma once

#include "common/buf.h"

/* What stood between a string value's quotes. */
struct jgap {
    uint32_t at; /* in the skeleton */
    uint32_t len;
    bool is_shortest; /* as jspell.h means it; false if that is not known */
};

/* Replaces `gaps` with a `struct jgap` for each value over `len_max` bytes, which must be at least
 * 64, and `skeleton` with the rest of `text`. Returns false if there is none, or no memory, or no
 * AVX2. `text` must have BUF_PADDING after it, and need not be valid. */
bool jgaps_cut(struct str text, size_t len_max, struct buf *skeleton, struct buf *gaps);
