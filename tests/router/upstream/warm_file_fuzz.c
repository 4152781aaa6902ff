/* Each prefix of a file that is accepted is JSON that asks for next to no output. */
#include <assert.h>

#include "common/jread.h"
#include "router/upstream/warm_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;
    struct jreader *reader = jreader_new();
    struct warm_file *file = warm_file_parse((struct str){(const char *)data, size}, &error);
    for (size_t i = 0; file && i < file->count; i++) {
        const struct warm_prefix *prefix = &file->prefixes[i];
        const struct jvalue *body = jreader_borrow(reader, &prefix->body, &error);
        const char *limit = prefix->api == API_RESPONSES ? "max_output_tokens" : "max_tokens";
        assert(body && !jvalue_get(body, "stream"));
        assert(jvalue_number(jvalue_get(body, limit), 99) <= 16);
    }
    warm_file_release(file);
    jreader_free(reader);
    return 0;
}
