/* A small tokenizer, for tests that cannot ask Python for one. */
#pragma once

#include "worker/text/tokenizer.h"

/* Loads `json` as a folder's tokenizer.json. Null if it is refused. */
struct tokenizer *tiny_load(struct str json);

/* It has NFC, GPT-2's pattern, every byte, a few merges and an added token. */
struct tokenizer *tiny_tokenizer(void);

/* Whether `text` encodes to ids that decode to its NFC form, with offsets that rise within it. */
bool tiny_round_trips(const struct tokenizer *tokenizer, struct encoder *encoder, struct str text);
