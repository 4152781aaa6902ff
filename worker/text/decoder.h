/* Turns tokens into text one at a time, never splitting a character. Bytes that are not UTF-8
 * become U+FFFD, so that the pieces join to what `tokenizers` decodes from the whole list. */
#pragma once

#include "worker/text/tokenizer.h"

/* Set the first two members and zero the rest. It owns nothing. */
struct decoder {
    const struct tokenizer *tokenizer;
    bool skip_special;
    uint8_t held_len;
    uint8_t held[4]; /* the start of an unfinished character */
};

/* Appends the characters that `id` completes. An unknown id adds nothing. */
void decoder_push(struct decoder *decoder, int32_t id, struct buf *out);
/* Appends U+FFFD if a character is unfinished. */
void decoder_finish(struct decoder *decoder, struct buf *out);
