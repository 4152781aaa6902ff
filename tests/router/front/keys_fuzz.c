/* A file of API keys is read or refused, and each tenant that it names is one word. */
#include <assert.h>
#include <stdlib.h>

#include "router/front/credentials.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;
    struct credentials *credentials = credentials_read(&(struct config){}, &error);
    buf_append(&credentials->keys_text, data, size);
    if (!credentials_parse_keys(credentials, &error)) {
        assert(credentials->key_count);
        for (size_t i = 0; i < credentials->key_count; i++)
            assert(credentials->keys[i].tenant.len &&
                   !str_contains(credentials->keys[i].tenant, " "));
    }
    credentials_release(credentials);
    return 0;
}
