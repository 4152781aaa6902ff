#include "router/semantic/question.h"

#include <openssl/evp.h>
#include <utf8proc.h>

#include "common/jspell.h"

/* Values are gathered first: a call to the digest costs more than a short one's bytes. */
enum { STAGED_BYTES_MAX = 4096 };

struct digest {
    EVP_MD_CTX *sha;
    struct buf staged, respelt;
    const struct jvalue *question; /* the content that is left out */
    bool failed;
};

static void flush(struct digest *digest)
{
    digest->failed |= digest->staged.failed ||
                      !EVP_DigestUpdate(digest->sha, digest->staged.data, digest->staged.len);
    digest->staged.len = 0;
}

/* With a kind and a length, so that no two values spell the same. */
static void put(struct digest *digest, unsigned kind, struct str text)
{
    uint64_t head = (uint64_t)text.len << 8 | kind;
    buf_append(&digest->staged, &head, sizeof head);
    if (digest->staged.len + text.len <= STAGED_BYTES_MAX) {
        buf_put(&digest->staged, text);
        return;
    }
    flush(digest);
    digest->failed |= !EVP_DigestUpdate(digest->sha, text.data, text.len);
}

enum { KIND_NAME = JVALUE_OBJECT + 1, KIND_END, KIND_QUESTION, KIND_SIGNS };

static void put_value(struct digest *digest, const struct jvalue *value)
{
    if (value == digest->question) {
        put(digest, KIND_QUESTION, STR(""));
        return;
    }
    put(digest, value->type,
        value->type == JVALUE_STRING ? jspell_shortest(value->spelt, &digest->respelt)
                                     : value->text);
    digest->failed |= digest->respelt.failed;
    JVALUE_EACH (child, value) {
        if (value->type == JVALUE_OBJECT)
            put(digest, KIND_NAME, child->key);
        put_value(digest, child);
    }
    if (value->span > 1)
        put(digest, KIND_END, STR(""));
}

static bool make_context(struct semantic_question *question, enum api api,
                         const struct jvalue *body, const struct jvalue *content, struct str asker)
{
    struct digest digest = {.sha = EVP_MD_CTX_new(), .question = content};
    bool made = digest.sha && EVP_DigestInit_ex(digest.sha, EVP_sha256(), nullptr);
    if (made) {
        put(&digest, api, asker);
        JVALUE_EACH (member, body) {
            if (!str_is(member->key, "stream") && !str_is(member->key, "stream_options")) {
                put(&digest, KIND_NAME, member->key);
                put_value(&digest, member);
            }
        }
        struct buf signs = {};
        question->word_count = wording_read(buf_str(&question->spelt), question->words, &signs);
        put(&digest, KIND_SIGNS, buf_str(&signs));
        digest.failed |= signs.failed;
        buf_free(&signs);
        flush(&digest);
        made = !digest.failed && EVP_DigestFinal_ex(digest.sha, question->context, nullptr);
    }
    EVP_MD_CTX_free(digest.sha);
    buf_free(&digest.staged);
    buf_free(&digest.respelt);
    return made;
}

/* Whether it asks for more than a stored text can give. */
static bool wants_more(const struct jvalue *body)
{
    const struct jvalue *choice = jvalue_get(body, "tool_choice");
    struct str mode =
        jvalue_text(jvalue_is(choice, JVALUE_OBJECT) ? jvalue_get(choice, "type") : choice);
    return jvalue_number(jvalue_get(body, "n"), 1) != 1 ||
           jvalue_is(jvalue_get(body, "logprobs"), JVALUE_TRUE) ||
           jvalue_get(body, "prompt_logprobs") || jvalue_get(body, "audio") ||
           jvalue_is(jvalue_get(body, "echo"), JVALUE_TRUE) ||
           (choice && !str_is(mode, "auto") && !str_is(mode, "none"));
}

/* The skim has not checked a long string, and this one goes into the embedder's JSON. */
static bool is_sound(struct str spelt)
{
    for (utf8proc_int32_t code; spelt.len;) {
        ssize_t len = utf8proc_iterate((const uint8_t *)spelt.data, (ssize_t)spelt.len, &code);
        if (len < 0 || code < ' ')
            return false;
        spelt = str_skip(spelt, (size_t)len);
    }
    return true;
}

static bool add_text(struct buf *spelt, const struct jvalue *text, size_t bytes_max)
{
    /* No character is spelt in over six times its bytes. */
    if (!jvalue_is(text, JVALUE_STRING) || text->spelt.len > 6 * bytes_max ||
        !is_sound(text->spelt))
        return false;
    struct buf scratch = {};
    buf_put(spelt, spelt->len ? STR("\\n") : STR(""));
    buf_put(spelt, jspell_shortest(text->spelt, &scratch));
    bool fits = !scratch.failed && !spelt->failed && spelt->len <= bytes_max;
    buf_free(&scratch);
    return fits;
}

static bool read_text(struct buf *spelt, const struct jvalue *content, size_t bytes_max)
{
    if (!jvalue_is(content, JVALUE_ARRAY))
        return add_text(spelt, content, bytes_max);
    JVALUE_EACH (part, content)
        if (!str_is(jvalue_text(jvalue_get(part, "type")), "text") ||
            !add_text(spelt, jvalue_get(part, "text"), bytes_max))
            return false;
    return true;
}

bool semantic_question_read(struct semantic_question *question, enum api api,
                            const struct jvalue *body, struct str asker, size_t bytes_max)
{
    const struct jvalue *messages = jvalue_get(body, "messages"), *last = nullptr;
    JVALUE_EACH (message, jvalue_is(messages, JVALUE_ARRAY) ? messages : nullptr)
        last = message;
    const struct jvalue *content = jvalue_get(last, "content");
    return (api == API_CHAT || api == API_MESSAGES) && !wants_more(body) &&
           str_is(jvalue_text(jvalue_get(last, "role")), "user") &&
           read_text(&question->spelt, content, bytes_max) && question->spelt.len &&
           make_context(question, api, body, content, asker);
}
