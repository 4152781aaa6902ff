/* Loads the input as tokenizer.json and, if that is accepted, uses it. */
#include <stdlib.h>

#include "tests/worker/text/tiny.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct tokenizer *tokenizer = tiny_load((struct str){(const char *)data, size});
    if (!tokenizer)
        return 0;
    struct encoder *encoder = encoder_new(tokenizer);
    struct encoding encoding;
    struct error error;
    if (encoder_run(encoder, STR("abab <s> 12 e\u0301 ba<s>é"), ENCODE_ADD_SPECIAL | ENCODE_OFFSETS,
                    &encoding, &error))
        abort();
    for (size_t i = 0; i < encoding.count; i++)
        if (!tokenizer_bytes(tokenizer, encoding.ids[i]).len)
            abort();
    encoder_free(encoder);
    tokenizer_free(tokenizer);
    return 0;
}
