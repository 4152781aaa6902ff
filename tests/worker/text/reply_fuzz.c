/* The first byte picks a format. The parts must not depend on where the text is cut. */
#include <stdlib.h>

#include "tests/worker/text/transcript.h"
#include "worker/text/utf8.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str text = str_skip((struct str){(const char *)data, size}, size > 0);
    if (!size || !utf8_is_valid(text))
        return 0;
    struct reply_format format = {data[0] % 3, data[0] / 3 % 3};
    struct buf whole = {}, pieces = {};
    transcribe(format, text, size, true, &whole);
    transcribe(format, text, 1, true, &pieces);
    if (!str_equal(buf_str(&whole), buf_str(&pieces)))
        abort();
    buf_free(&whole);
    buf_free(&pieces);
    return 0;
}
