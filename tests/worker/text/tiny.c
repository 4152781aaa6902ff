#include "tests/worker/text/tiny.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <utf8proc.h>

#include "worker/text/decoder.h"

struct tokenizer *tiny_load(struct str json)
{
    char folder[] = "/tmp/warmpath-tokenizer-XXXXXX", path[64];
    if (!mkdtemp(folder))
        abort();
    snprintf(path, sizeof path, "%s/tokenizer.json", folder);
    FILE *file = fopen(path, "we");
    if (!file || fwrite(json.data, 1, json.len, file) != json.len || fclose(file))
        abort();
    struct error error;
    struct tokenizer *tokenizer = tokenizer_load(folder, &error);
    unlink(path);
    rmdir(folder);
    return tokenizer;
}

struct tokenizer *tiny_tokenizer(void)
{
    struct buf json = {};
    buf_put(&json,
            STR("{\"normalizer\": {\"type\": \"NFC\"}, \"decoder\": {\"type\": \"ByteLevel\"},"
                " \"pre_tokenizer\": {\"type\": \"ByteLevel\"},"
                " \"added_tokens\": [{\"content\": \"<a \"}], \"model\": {\"vocab\": {"));
    for (int byte = 0, hidden = 0x100; byte < 256; byte++) {
        bool visible = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
        buf_printf(&json, "\"\\u%04x\": %d, ", visible ? byte : hidden++, byte);
    }
    buf_put(&json, STR("\"ab\": 256, \"aa\": 257, \"aab\": 258, \"ĠĠ\": 259},"
                       " \"merges\": [\"a ab\", \"a b\", \"a a\", \"Ġ Ġ\"]}}"));
    struct tokenizer *tokenizer = tiny_load(buf_str(&json));
    buf_free(&json);
    return tokenizer;
}

bool tiny_round_trips(const struct tokenizer *tokenizer, struct encoder *encoder, struct str text)
{
    struct error error;
    struct encoding encoding;
    uint8_t *normal = nullptr;
    ssize_t normal_len = utf8proc_map((const uint8_t *)text.data, (ssize_t)text.len, &normal,
                                      UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    if (encoder_run(encoder, text, ENCODE_OFFSETS, &encoding, &error)) {
        free(normal);
        return normal_len == UTF8PROC_ERROR_INVALIDUTF8;
    }

    bool sound = normal_len >= 0;
    struct buf decoded = {};
    struct decoder decoder = {.tokenizer = tokenizer};
    for (size_t i = 0; i < encoding.count; i++) {
        decoder_push(&decoder, encoding.ids[i], &decoded);
        sound &= encoding.offsets[i] < text.len &&
                 (!i || encoding.offsets[i - 1] <= encoding.offsets[i]);
    }
    decoder_finish(&decoder, &decoded);
    /* utf8proc_map() drops U+11A7 after a Hangul syllable, so it is no judge there. */
    sound &= str_contains(text, "\u11a7") ||
             str_equal(buf_str(&decoded), (struct str){(char *)normal, (size_t)normal_len});
    free(normal);
    buf_free(&decoded);
    return sound;
}
