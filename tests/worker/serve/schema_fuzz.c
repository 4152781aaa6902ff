/* Any schema is applied to any value within its budget: the input is [SCHEMA, VALUE]. */
#include <assert.h>

#include "worker/serve/schema.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct jreader *reader;
    reader = reader ? reader : jreader_new();
    struct error error;
    const struct jvalue *root =
        jreader_parse(reader, (struct str){(const char *)data, size}, &error);
    const struct jvalue *schema = jvalue_first(root);
    if (!schema)
        return 0;
    const struct jvalue *unchecked = schema_find_unchecked(schema);
    assert(!unchecked || (unchecked > schema && unchecked < schema + schema->span));
    const struct jvalue *value = jvalue_next(root, schema);
    if (value)
        schema_accepts(schema, value);
    return 0;
}
