#include "worker/text/vocab.h"

#include <stdlib.h>
#include <xxhash.h>

#include "worker/text/utf8.h"

/* tokenizer.json spells a byte as itself if that is a visible Latin-1 character, and the other 68
 * in order from U+0100. Returns -1 for a character that spells none. */
static int spelt_byte(int32_t code)
{
    if (code < 0x100)
        return code <= 0x20 || (code >= 0x7f && code <= 0xa0) || code == 0xad ? -1 : code;
    int index = code - 0x100;
    return index <= 0x20 ? index : index < 67 ? index - 0x21 + 0x7f : index == 67 ? 0xad : -1;
}

/* Appends the bytes that `spelling` stands for. Returns false if it is not byte-level, in which
 * case it stands for itself. */
static bool put_unspelt(struct buf *out, struct str spelling)
{
    char *room = buf_reserve(out, spelling.len);
    size_t len = 0;
    for (size_t at = 0; room && at < spelling.len;) {
        int byte = spelt_byte(utf8_next(spelling, &at));
        if (byte < 0) {
            buf_put(out, spelling);
            return false;
        }
        room[len++] = (char)byte;
    }
    out->len += len;
    return room != nullptr;
}

static uint32_t *find_slot(const struct vocab *vocab, struct str bytes)
{
    for (size_t at = XXH3_64bits(bytes.data, bytes.len);; at++) {
        uint32_t *slot = &vocab->by_bytes[at & vocab->by_bytes_mask];
        if (!*slot || str_equal(vocab_bytes(vocab, (int32_t)*slot - 1), bytes))
            return slot;
    }
}

int32_t vocab_find(const struct vocab *vocab, struct str bytes)
{
    return (int32_t)*find_slot(vocab, bytes) - 1;
}

static size_t table_mask(size_t entries)
{
    size_t slots = 2;
    while (slots < 2 * entries)
        slots *= 2;
    return slots - 1;
}

static int load_tokens(struct vocab *vocab, const struct jvalue *tokens, struct error *error)
{
    if (!jvalue_is(tokens, JVALUE_OBJECT) || !tokens->count || tokens->count > VOCAB_TOKENS_MAX)
        return error_set(error, "`vocab` must map 1 to %d tokens to their ids", VOCAB_TOKENS_MAX);
    size_t size = tokens->count * sizeof(struct vocab_token);
    vocab->by_bytes_mask = table_mask(tokens->count);
    vocab->by_bytes = calloc(vocab->by_bytes_mask + 1, sizeof *vocab->by_bytes);
    if (!vocab->by_bytes || !buf_reserve(&vocab->tokens, size))
        return error_set(error, "out of memory");
    memset(vocab->tokens.data, 0, size);
    vocab->tokens.len = size;

    JVALUE_EACH (entry, tokens) {
        int64_t id = -1;
        if (!entry->key.len || !jvalue_int(entry, &id) || id < 0 || id >= vocab_size(vocab) ||
            vocab_token(vocab, (int32_t)id)->len)
            return error_set(error, "token \"%.*s\" is empty, or its id repeats or leaves a gap",
                             STR_FMT(entry->key));
        size_t start = vocab->bytes.len;
        bool byte_level = put_unspelt(&vocab->bytes, entry->key);
        if (vocab->bytes.failed)
            return error_set(error, "out of memory");
        *vocab_token(vocab, (int32_t)id) =
            (struct vocab_token){.start = start, .len = vocab->bytes.len - start};
        if (byte_level)
            *find_slot(vocab, vocab_bytes(vocab, (int32_t)id)) = (uint32_t)id + 1;
    }
    return 0;
}

/* Either "left right" or ["left", "right"]. */
static void read_pair(const struct jvalue *entry, struct str *left, struct str *right)
{
    if (jvalue_is(entry, JVALUE_ARRAY) && entry->count == 2) {
        *left = jvalue_text(jvalue_first(entry));
        *right = jvalue_text(jvalue_next(entry, jvalue_first(entry)));
    } else {
        *right = jvalue_text(entry);
        *left = str_cut(right, ' ');
    }
}

static bool add_merge(struct vocab *vocab, struct str left, struct str right, uint32_t rank,
                      struct buf *joined)
{
    buf_clear(joined);
    if (!put_unspelt(joined, left))
        return false;
    size_t left_len = joined->len;
    if (!put_unspelt(joined, right))
        return false;
    struct vocab_merge merge = {
        .left = vocab_find(vocab, (struct str){joined->data, left_len}),
        .right = vocab_find(vocab, str_skip(buf_str(joined), left_len)),
        .merged = vocab_find(vocab, buf_str(joined)),
        .rank = rank,
    };
    if (merge.left < 0 || merge.right < 0 || merge.merged < 0)
        return false;
    *vocab_merge(vocab, merge.left, merge.right) = merge;
    return true;
}

static int load_merges(struct vocab *vocab, const struct jvalue *merges, struct error *error)
{
    if (!jvalue_is(merges, JVALUE_ARRAY))
        return error_set(error, "`merges` must be an array");
    vocab->merges_mask = table_mask(merges->count);
    vocab->merges = calloc(vocab->merges_mask + 1, sizeof *vocab->merges);
    if (!vocab->merges)
        return error_set(error, "out of memory");

    struct buf joined = {};
    uint32_t rank = 0;
    int result = 0;
    JVALUE_EACH (entry, merges) {
        struct str left, right;
        read_pair(entry, &left, &right);
        if (!add_merge(vocab, left, right, ++rank, &joined)) {
            result = error_set(
                error, "merge %u (\"%.*s\", \"%.*s\") is not of byte-level tokens in `vocab`", rank,
                STR_FMT(left), STR_FMT(right));
            break;
        }
    }
    buf_free(&joined);
    return result;
}

static int check_options(const struct jvalue *model, struct error *error)
{
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    /* GPT-2's file is older than the `type` member. */
    const struct jvalue *type = jvalue_get(model, "type");
    if (type && !str_is(jvalue_text(type), "BPE"))
        return error_set(error, "the %.*s model is not supported, only BPE",
                         STR_FMT(jvalue_text(type)));
    if (jvalue_is(jvalue_get(model, "byte_fallback"), JVALUE_TRUE))
        return error_set(error, "`byte_fallback` (SentencePiece-style BPE) is not supported");
    if (jvalue_number(jvalue_get(model, "dropout"), 0) != 0)
        return error_set(error, "`dropout` is not supported");
    for (size_t i = 0; i < COUNT(affixes); i++)
        if (jvalue_text(jvalue_get(model, affixes[i])).len)
            return error_set(error, "`%s` is not supported", affixes[i]);
    return 0;
}

int vocab_load(struct vocab *vocab, const struct jvalue *model, struct error *error)
{
    if (check_options(model, error) || load_tokens(vocab, jvalue_get(model, "vocab"), error) ||
        load_merges(vocab, jvalue_get(model, "merges"), error))
        return -1;
    vocab->ignore_merges = jvalue_is(jvalue_get(model, "ignore_merges"), JVALUE_TRUE);
    for (int byte = 0; byte < 256; byte++) {
        vocab->of_byte[byte] = vocab_find(vocab, (struct str){&(char){(char)byte}, 1});
        if (vocab->of_byte[byte] < 0 && jvalue_get(model, "unk_token"))
            return error_set(error, "`unk_token` in place of missing bytes is not supported");
    }
    return 0;
}

int32_t vocab_add(struct vocab *vocab, struct str spelling, int64_t id, struct error *error)
{
    size_t start = vocab->bytes.len;
    bool byte_level = put_unspelt(&vocab->bytes, spelling);
    struct str bytes = str_skip(buf_str(&vocab->bytes), start);

    int32_t due = byte_level ? vocab_find(vocab, bytes) : -1;
    if (due < 0 && id >= 0 && id < vocab_size(vocab) &&
        str_equal(vocab_bytes(vocab, (int32_t)id), bytes))
        due = (int32_t)id;
    if (due < 0) {
        due = (int32_t)vocab_size(vocab);
        struct vocab_token token = {.start = start, .len = bytes.len};
        buf_append(&vocab->tokens, &token, sizeof token);
    }
    if (vocab->bytes.failed || vocab->tokens.failed)
        return error_set(error, "out of memory");
    if (id >= 0 && id != due)
        return error_set(error, "added token \"%.*s\" has id %jd where %d is due",
                         STR_FMT(spelling), (intmax_t)id, due);
    return due;
}

void vocab_free(struct vocab *vocab)
{
    buf_free(&vocab->bytes);
    buf_free(&vocab->tokens);
    free(vocab->by_bytes);
    free(vocab->merges);
}
