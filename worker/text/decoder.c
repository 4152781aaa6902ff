#include "worker/text/decoder.h"

#include "worker/text/utf8.h"

#define REPLACEMENT STR("\xef\xbf\xbd")

static void push_byte(struct decoder *decoder, char byte, struct buf *out)
{
    decoder->held[decoder->held_len++] = (uint8_t)byte;
    while (decoder->held_len) {
        struct str held = {(const char *)decoder->held, decoder->held_len};
        size_t len;
        enum utf8_scan scan = utf8_scan(held, &len);
        if (scan == UTF8_UNFINISHED)
            return;
        buf_put(out, scan == UTF8_WHOLE ? held : REPLACEMENT);
        /* All that can be left is the byte that broke the character, which may start another. */
        decoder->held_len -= len;
        decoder->held[0] = (uint8_t)byte;
    }
}

void decoder_push(struct decoder *decoder, int32_t id, struct buf *out)
{
    if (decoder->skip_special && tokenizer_is_special(decoder->tokenizer, id))
        return;
    struct str bytes = tokenizer_bytes(decoder->tokenizer, id);
    for (size_t i = 0; i < bytes.len; i++)
        push_byte(decoder, bytes.data[i], out);
}

void decoder_finish(struct decoder *decoder, struct buf *out)
{
    if (decoder->held_len)
        buf_put(out, REPLACEMENT);
    decoder->held_len = 0;
}
