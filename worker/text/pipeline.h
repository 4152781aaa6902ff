/* The stages of a loaded tokenizer: tokenizer.c builds them and encoder.c runs them. */
#pragma once

#include "worker/text/added.h"
#include "worker/text/tokenizer.h"
#include "worker/text/vocab.h"
#include "worker/text/words.h"

struct tokenizer {
    struct added_set raw_added;
    bool nfc;
    struct added_set normal_added;
    struct words words;
    struct vocab vocab;
    struct buf ids_before, ids_after; /* int32_t, from the post-processor */
    int32_t eos;
};
