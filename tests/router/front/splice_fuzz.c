/* Whatever the body and the splices, the result is JSON with the key that was routed by, and a
 * second pass neither reorders tools nor asks for usage again. The first byte picks the settings.
 */
#include <assert.h>

#include "proto/key_chain.h"
#include "router/front/salt.h"
#include "router/front/splice.h"

static void assert_same(const struct key *a, const struct key *b)
{
    assert(a->count == b->count && a->scope == b->scope && a->weight == b->weight);
    assert(!a->count || a->blocks[a->count - 1].hash == b->blocks[b->count - 1].hash);
}

static void check(uint8_t choices, struct buf *text, struct jreader *reader)
{
    static const enum api apis[] = {API_CHAT, API_MESSAGES, API_RESPONSES, API_COMPLETIONS};
    struct splice_settings settings = {choices & 1, choices & 2, choices & 4};
    enum api api = apis[choices >> 3 & 3];
    struct error error;
    struct splice_plan plan = {}, again = {};
    bool is_sound = jreader_borrow(reader, text, &error);
    const struct jvalue *body = jreader_skim(reader, text, &error);
    if (!body)
        return;
    size_t tool_values = jvalue_get(body, "tools") ? jvalue_get(body, "tools")->span : 0;
    body = splice_begin(&plan, &settings, api, text, body, reader, &error);
    /* A splice may shorten a string, and so bring to light what the skim had passed over. */
    if (!is_sound) {
        splice_finish(&plan, text);
        return;
    }
    assert(body);

    struct salt salt;
    struct key routed = {}, sent = {};
    if (choices & 32 && !salt_make(&salt, STR("secret"), STR("tenant"), body, &error)) {
        key_build_salted(&routed, api, body, salt_text(&salt));
        salt_splice(text, body, &salt);
    } else {
        key_build(&routed, api, body);
    }
    splice_finish(&plan, text);

    body = jreader_skim(reader, text, &error);
    assert(body);
    key_build(&sent, api, body);
    assert_same(&routed, &sent);
    assert(!tool_values || jvalue_get(body, "tools")->span == tool_values);
    assert(!plan.hides_usage ||
           jvalue_is(jvalue_get(jvalue_get(body, "stream_options"), "include_usage"), JVALUE_TRUE));
    key_free(&routed);
    key_free(&sent);

    settings.drop_billing_line = false;
    uint64_t before = key_hash(text->data, text->len, 0);
    splice_begin(&again, &settings, api, text, body, reader, &error);
    assert(!again.hides_usage && key_hash(text->data, text->len, 0) == before);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buf text = {};
    struct jreader *reader = jreader_new();
    if (size) {
        buf_append(&text, data + 1, size - 1);
        check(data[0], &text, reader);
    }
    buf_free(&text);
    jreader_free(reader);
    return 0;
}
