/* Any body is read or refused, and any JSON gives a well-formed key on every API. */
#include <assert.h>

#include "proto/key.h"

/* The router skims, and the worker does not. A skim may pass over what a full read refuses. */
static void check_skimming(struct jreader *reader, struct str json, struct key *key)
{
    struct error error;
    struct buf text = {};
    struct key skimmed = {};
    buf_put(&text, json);
    key_build(&skimmed, API_CHAT, jreader_skim(reader, &text, &error));
    const struct jvalue *body = jreader_borrow(reader, &text, &error);
    if (body) {
        key_build(key, API_CHAT, body);
        assert(key->count == skimmed.count);
        assert(!key->count ||
               key->blocks[key->count - 1].hash == skimmed.blocks[key->count - 1].hash);
    }
    key_free(&skimmed);
    buf_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;
    struct key key = {};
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
    check_skimming(reader, (struct str){(const char *)data, size}, &key);
    key_free(&key);
    jreader_free(reader);
    return 0;
}
