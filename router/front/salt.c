#include "router/front/salt.h"

#include <openssl/hmac.h>

#include "common/hex.h"
#include "common/jspell.h"
#include "router/front/splice.h"

/* vLLM caches a medium under the `uuid` that its client gives it, whatever the salt. */
static bool names_a_medium(const struct jvalue *messages)
{
    JVALUE_EACH (message, messages) {
        JVALUE_EACH (field, message)
            JVALUE_EACH (part, jvalue_is(field, JVALUE_ARRAY) ? field : nullptr)
                if (jvalue_get(part, "uuid"))
                    return true;
    }
    return false;
}

int salt_make(struct salt *salt, struct str secret, struct str tenant, const struct jvalue *body,
              struct error *error)
{
    const struct jvalue *own = jvalue_get(body, "cache_salt");
    if (!jvalue_is(body, JVALUE_OBJECT))
        return error_set(error, "the body must be a JSON object");
    if (own && own->type != JVALUE_STRING)
        return error_set(error, "cache_salt must be a string");
    if (names_a_medium(jvalue_get(body, "messages")) || names_a_medium(jvalue_get(body, "input")))
        return error_set(error,
                         "a content part may not have a uuid, which all tenants would share");

    /* No tenant's name has a space, so no two pairs spell the same. */
    struct buf message = {};
    buf_put(&message, tenant);
    buf_put(&message, STR(" "));
    struct buf respelt = {};
    if (own)
        buf_put(&message, jspell_shortest(own->spelt, &respelt));
    message.failed |= respelt.failed;
    buf_free(&respelt);
    unsigned char digest[sizeof salt->hex / 2];
    bool made =
        !message.failed && HMAC(EVP_sha256(), secret.len ? secret.data : "", (int)secret.len,
                                (unsigned char *)message.data, message.len, digest, nullptr);
    buf_free(&message);
    if (!made)
        return error_set(error, "out of memory");
    for (size_t i = 0; i < sizeof digest; i++)
        hex_write(salt->hex + 2 * i, 2, digest[i]);
    return 0;
}

/* Some parsers ignore letter case. */
bool salt_withholds(struct str name)
{
    static const char *const names[] = {
        "cache_salt",
        "request_id", /* vLLM: chooses a response's id, and so could claim another tenant's */
        "rid",        /* SGLang: a disconnect aborts every request whose id starts with it */
        "session_params",
        "session_id",
        "kv_transfer_params",
        "ec_transfer_params",
    };
    for (size_t i = 0; i < COUNT(names); i++)
        if (str_is_nocase(name, names[i]))
            return true;
    return false;
}

void salt_splice(struct buf *text, const struct jvalue *body, const struct salt *salt)
{
    splice_drop_members(text, body, salt_withholds);
    splice_reopen(text);
    buf_put(text, STR("\"cache_salt\":\""));
    buf_put(text, salt_text(salt));
    buf_put(text, STR("\"}"));
}
