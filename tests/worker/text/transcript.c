#include "tests/worker/text/transcript.h"

#include <stdlib.h>

#include "worker/text/utf8.h"

static void write_part(void *context, const struct reply_part *part)
{
    struct buf *out = context;
    if (!part->text.len || !utf8_is_valid(part->text))
        abort();
    if (part->kind == REPLY_TOOL_CALL) {
        buf_printf(out, "<%.*s %.*s>", STR_FMT(part->name), STR_FMT(part->text));
        return;
    }
    const char *brackets = part->kind == REPLY_CONTENT ? "[]" : "()";
    if (out->len && out->data[out->len - 1] == brackets[1])
        out->len--;
    else
        buf_append(out, brackets, 1);
    buf_put(out, part->text);
    buf_append(out, brackets + 1, 1);
}

void transcribe(struct reply_format format, struct str text, size_t piece_len, bool finish,
                struct buf *out)
{
    struct reply_reader *reader = reply_reader_new(format, write_part, out);
    for (size_t len; text.len; text = str_skip(text, len)) {
        for (len = MIN(piece_len, text.len); len < text.len && utf8_continues(text.data[len]);)
            len++;
        if (reply_reader_push(reader, (struct str){text.data, len}))
            abort();
    }
    if (finish && reply_reader_finish(reader))
        abort();
    reply_reader_free(reader);
}
