/* Any bytes are either refused as invalid UTF-8 or come back from their tokens. */
#include <stdlib.h>

#include "tests/worker/text/tiny.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct tokenizer *tokenizer;
    static struct encoder *encoder;
    if (!tokenizer) {
        tokenizer = tiny_tokenizer();
        encoder = encoder_new(tokenizer);
    }
    if (!tiny_round_trips(tokenizer, encoder, (struct str){(const char *)data, size}))
        abort();
    return 0;
}
