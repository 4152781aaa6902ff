/* Whatever the body, it ends with our salt and no other, and with every other member as it was. */
#include <assert.h>

#include "proto/key.h"
#include "router/front/salt.h"

static size_t count_others(const struct jvalue *body)
{
    size_t values = 0;
    JVALUE_EACH (member, body)
        values += salt_withholds(member->key) ? 0 : member->span;
    return values;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;
    struct salt salt;
    struct key before = {}, after = {};
    struct buf text = {};
    struct jreader *reader = jreader_new();
    buf_append(&text, data, size);
    bool is_sound = jreader_borrow(reader, &text, &error);
    const struct jvalue *body = jreader_skim(reader, &text, &error);
    assert(body || !is_sound);
    if (body && !salt_make(&salt, STR("secret"), STR("tenant"), body, &error)) {
        size_t others = count_others(body);
        key_build_salted(&before, API_CHAT, body, salt_text(&salt));
        salt_splice(&text, body, &salt);

        body = (is_sound ? jreader_borrow : jreader_skim)(reader, &text, &error);
        assert(body && count_others(body) == others && body->span == others + 2);
        assert(str_equal(jvalue_text(jvalue_get(body, "cache_salt")), salt_text(&salt)));
        key_build(&after, API_CHAT, body);
        assert(after.scope == before.scope && after.weight == before.weight);
    }
    key_free(&before);
    key_free(&after);
    buf_free(&text);
    jreader_free(reader);
    return 0;
}
