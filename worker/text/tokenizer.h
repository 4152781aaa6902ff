/* Byte-level BPE that gives the tokens `transformers` gives.
 *
 *   added tokens -> NFC -> added tokens that ask for normalised text -> words -> merges -> BOS
 *
 * Characters are classed by the Unicode version of the installed PCRE2 and utf8proc, so letters
 * newer than that, and marks newer than the Unicode 9 tables of `tokenizers`' NFC, can tokenize
 * otherwise.
 *
 * A tokenizer never changes once loaded, so threads share it. Each encodes with its own encoder. */
#pragma once

#include "common/buf.h"

struct tokenizer;
struct encoder;

/* Reads tokenizer.json, and tokenizer_config.json if there is one. Returns null, naming the
 * feature, for a tokenizer that it would get wrong. */
struct tokenizer *tokenizer_load(const char *folder, struct error *error);
void tokenizer_free(struct tokenizer *tokenizer);

/* One more than the highest id. A model's vocabulary may be padded beyond it. */
uint32_t tokenizer_size(const struct tokenizer *tokenizer);
/* The id of the token that stands for exactly these bytes, or -1. */
int32_t tokenizer_find(const struct tokenizer *tokenizer, struct str bytes);
/* The id of tokenizer_config.json's `eos_token`, or -1. */
int32_t tokenizer_eos(const struct tokenizer *tokenizer);
/* What a token stands for, which may be part of a character. Empty for an unknown id. */
struct str tokenizer_bytes(const struct tokenizer *tokenizer, int32_t id);
bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t id);

/* One thread at a time. The tokenizer must outlive it. Null when out of memory. */
struct encoder *encoder_new(const struct tokenizer *tokenizer);
void encoder_free(struct encoder *encoder);

/* Recent words encode faster, but only in the scope that met them (bar one word in 32,768), so that
 * timing does not tell one scope what another wrote. It starts as 0. */
void encoder_set_scope(struct encoder *encoder, uint64_t scope);

enum { ENCODE_BYTES_MAX = 256 * 1024 * 1024 };

enum encode_flags {
    ENCODE_ADD_SPECIAL = 1, /* the post-processor's BOS: on for a raw prompt, off for a chat */
    ENCODE_OFFSETS = 2,
};

/* Borrowed from the encoder until its next call. */
struct encoding {
    const int32_t *ids;
    /* With ENCODE_OFFSETS, the byte of the text at which each token starts; they never fall. Where
     * NFC rewrote a run of characters, tokens inside the run get an offset inside the original. */
    const uint32_t *offsets;
    size_t count;
};

/* Fails on invalid UTF-8, on more than ENCODE_BYTES_MAX and when out of memory. */
int encoder_run(struct encoder *encoder, struct str text, unsigned flags, struct encoding *out,
                struct error *error);
