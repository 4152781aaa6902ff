#include "router/front/salt.h"

#include <openssl/hmac.h>

int salt_make(struct salt *salt, struct str secret, struct str tenant, const struct jvalue *body,
              struct error *error)
{
    const struct jvalue *own = jvalue_get(body, "cache_salt");
    if (!jvalue_is(body, JVALUE_OBJECT))
        return error_set(error, "the body must be a JSON object");
    if (own && own->type != JVALUE_STRING)
        return error_set(error, "cache_salt must be a string");

    /* No tenant's name has a space, so no two pairs spell the same. */
    struct buf message = {0};
    buf_put(&message, tenant);
    buf_put(&message, STR(" "));
    buf_put(&message, jvalue_text(own));
    unsigned char digest[sizeof salt->hex / 2];
    bool made =
        !message.failed && HMAC(EVP_sha256(), secret.len ? secret.data : "", (int)secret.len,
                                (unsigned char *)message.data, message.len, digest, NULL);
    buf_free(&message);
    if (!made)
        return error_set(error, "out of memory");
    for (size_t i = 0; i < sizeof salt->hex; i++)
        salt->hex[i] = "0123456789abcdef"[digest[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return 0;
}

/* Some parsers match names in any letter case. With `request_id`, vLLM lets a client choose its
 * response's id, and so claim another tenant's. */
static bool is_ours_to_set(struct str name, enum api api)
{
    return str_is_nocase(name, "cache_salt") ||
           (api == API_RESPONSES && str_is_nocase(name, "request_id"));
}

void salt_splice(struct buf *text, const struct jvalue *body, enum api api, const struct salt *salt)
{
    char *close = memrchr(text->data, '}', text->len);
    JVALUE_EACH (member, body) {
        const struct jvalue *next = jvalue_next(body, member);
        if (is_ours_to_set(member->key, api))
            memset(text->data + (member->source - text->data), ' ',
                   (size_t)((next ? next->source : close) - member->source));
    }

    text->len = (size_t)(close - text->data);
    struct str kept = str_trim(buf_str(text));
    if (!strchr("{,", kept.data[kept.len - 1]))
        buf_put(text, STR(","));
    buf_put(text, STR("\"cache_salt\":\""));
    buf_put(text, salt_text(salt));
    buf_put(text, STR("\"}"));
}
