/* Whatever config.json says, what is accepted is a shape that the back ends can trust. */
#include <assert.h>
#include <math.h>

#include "worker/model/config.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct jreader *reader = jreader_new();
    struct error error;
    struct model_config config;
    const struct jvalue *root =
        jreader_parse(reader, (struct str){(const char *)data, size}, &error);
    if (root && !model_config_read(&config, root, root, &error)) {
        assert(config.layers && config.context_tokens && config.heads % config.kv_heads == 0);
        assert(config.head_dim && config.head_dim % 2 == 0 &&
               config.head_dim <= MODEL_HEAD_DIM_MAX);
        for (uint32_t i = 0; i < config.head_dim / 2; i++)
            assert(isfinite(config.rope.inverse_frequency[i]));
        for (uint32_t i = 0; i < config.eos_count; i++)
            assert((uint32_t)config.eos[i] < config.vocab_size);
    }
    jreader_free(reader);
    return 0;
}
