/* Any body is read or refused, and any JSON gives a well-formed key on every API. */
#include <assert.h>

#include "proto/key.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;
    struct key key = {0};
    struct jreader *reader = jreader_new();
    const struct jvalue *body =
        jreader_parse(reader, (struct str){(const char *)data, size}, &error);
    for (enum api api = API_CHAT; body && api < API_COUNT; api++) {
        int failed = key_build(&key, api, body);
        assert(!failed);
        for (size_t i = 0; i < key.count; i++)
            assert(key.blocks[i].end > (i ? key.blocks[i - 1].end : 0) &&
                   key.blocks[i].end <= key.weight);
    }
    key_free(&key);
    jreader_free(reader);
    return 0;
}
