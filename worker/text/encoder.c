#include <stdlib.h>

#include "worker/text/bpe.h"
#include "worker/text/nfc.h"
#include "worker/text/pipeline.h"
#include "worker/text/utf8.h"

/* An encoder gives back what an unusually long text made it take. */
enum { KEPT_BYTES_MAX = 4 * 1024 * 1024 };

struct encoder {
    const struct tokenizer *tokenizer;
    struct bpe *bpe;
    pcre2_match_data *match;
    struct nfc nfc;
    struct buf ids, offsets;
    bool wants_offsets;
    const char *origin; /* what offsets count from: the text, or a normalised piece of it */
};

typedef int piece_fn(struct encoder *encoder, struct str piece, struct error *error);

struct encoder *encoder_new(const struct tokenizer *tokenizer)
{
    struct encoder *encoder = calloc(1, sizeof *encoder);
    if (!encoder)
        return nullptr;
    encoder->tokenizer = tokenizer;
    encoder->bpe = bpe_new(&tokenizer->vocab);
    encoder->match = pcre2_match_data_create(1, nullptr);
    if (encoder->bpe && encoder->match)
        return encoder;
    encoder_free(encoder);
    return nullptr;
}

static void free_buffers(struct encoder *encoder)
{
    nfc_free(&encoder->nfc);
    buf_free(&encoder->ids);
    buf_free(&encoder->offsets);
}

void encoder_free(struct encoder *encoder)
{
    if (!encoder)
        return;
    bpe_free(encoder->bpe);
    pcre2_match_data_free(encoder->match);
    free_buffers(encoder);
    free(encoder);
}

void encoder_set_scope(struct encoder *encoder, uint64_t scope)
{
    bpe_set_scope(encoder->bpe, scope);
}

static void put_offset(struct encoder *encoder, size_t offset)
{
    buf_append(&encoder->offsets, &(uint32_t){(uint32_t)offset}, sizeof(uint32_t));
}

/* Appends tokens that all start at `offset`. */
static void put_ids(struct encoder *encoder, struct str ids, size_t offset)
{
    buf_put(&encoder->ids, ids);
    for (size_t i = 0; encoder->wants_offsets && i < ids.len; i += sizeof(int32_t))
        put_offset(encoder, offset);
}

static void encode_word(void *context, struct str word)
{
    struct encoder *encoder = context;
    size_t at = encoder->ids.len, offset = (size_t)(word.data - encoder->origin);
    bpe_encode(encoder->bpe, word, &encoder->ids);
    for (; encoder->wants_offsets && at < encoder->ids.len; at += sizeof(int32_t)) {
        put_offset(encoder, offset);
        offset +=
            vocab_token(&encoder->tokenizer->vocab, *(int32_t *)(encoder->ids.data + at))->len;
    }
}

static int encode_words(struct encoder *encoder, struct str piece, struct error *error)
{
    int code = words_cut(&encoder->tokenizer->words, encoder->match, piece, encode_word, encoder);
    return code ? error_set(error, "cannot cut the text into words: PCRE2 error %d", code) : 0;
}

/* Encodes the tokens of `set` itself, and the text between them with `encode_between`. */
static int encode_around(struct encoder *encoder, const struct added_set *set, struct str text,
                         piece_fn *encode_between, struct error *error)
{
    size_t done = 0, base = (size_t)(text.data - encoder->origin);
    for (struct added_match match = {}; added_next(set, text, &match); done = match.end) {
        if (match.start > done &&
            encode_between(encoder, (struct str){text.data + done, match.start - done}, error))
            return -1;
        put_ids(encoder, (struct str){(char *)&match.id, sizeof match.id}, base + match.start);
    }
    return done < text.len ? encode_between(encoder, str_skip(text, done), error) : 0;
}

static int encode_normalised(struct encoder *encoder, struct str piece, struct error *error)
{
    const struct tokenizer *tokenizer = encoder->tokenizer;
    struct str normal = piece;
    if (tokenizer->nfc && nfc_apply(&encoder->nfc, piece, &normal))
        return error_set(error, "out of memory");

    const char *origin = encoder->origin;
    size_t first = encoder->offsets.len / sizeof(uint32_t);
    encoder->origin = normal.data;
    int result = encode_around(encoder, &tokenizer->normal_added, normal, encode_words, error);
    encoder->origin = origin;

    size_t count = encoder->offsets.len / sizeof(uint32_t) - first;
    if (count) {
        uint32_t *offsets = (uint32_t *)encoder->offsets.data + first;
        nfc_restore_offsets(&encoder->nfc, offsets, count);
        for (size_t i = 0; i < count; i++)
            offsets[i] += (uint32_t)(piece.data - origin);
    }
    return result;
}

int encoder_run(struct encoder *encoder, struct str text, unsigned flags, struct encoding *out,
                struct error *error)
{
    const struct tokenizer *tokenizer = encoder->tokenizer;
    if (text.len > ENCODE_BYTES_MAX)
        return error_set(error, "a text of %zu bytes is over the limit of %d", text.len,
                         ENCODE_BYTES_MAX);
    if (!utf8_is_valid(text))
        return error_set(error, "the text is not valid UTF-8");
    if (encoder->ids.capacity > KEPT_BYTES_MAX)
        free_buffers(encoder);
    buf_clear(&encoder->ids);
    buf_clear(&encoder->offsets);
    encoder->wants_offsets = flags & ENCODE_OFFSETS;
    encoder->origin = text.data;

    if (flags & ENCODE_ADD_SPECIAL)
        put_ids(encoder, buf_str(&tokenizer->ids_before), 0);
    if (encode_around(encoder, &tokenizer->raw_added, text, encode_normalised, error))
        return -1;
    if (flags & ENCODE_ADD_SPECIAL)
        put_ids(encoder, buf_str(&tokenizer->ids_after), text.len);
    if (encoder->ids.failed || encoder->offsets.failed)
        return error_set(error, "out of memory");
    *out = (struct encoding){
        .ids = (const int32_t *)encoder->ids.data,
        .offsets = encoder->wants_offsets ? (const uint32_t *)encoder->offsets.data : nullptr,
        .count = encoder->ids.len / sizeof(int32_t),
    };
    return 0;
}
