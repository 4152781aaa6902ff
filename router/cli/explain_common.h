/* How much text two prompts have in common, wherever it lies. No I/O. */
#pragma once

#include "common/str.h"

enum { COMMON_RUN_BYTES_MIN = 64 };

/* In bytes: the same at the start, and the same again after the first difference. */
struct common_text {
    size_t head, later;
};

/* Takes two keys' spellings. Later text counts in runs of COMMON_RUN_BYTES_MIN or more, whatever
 * their line endings; none does when memory runs out. */
struct common_text common_text_of(struct str now, struct str earlier);
/* The `head` alone, of any two texts. */
size_t common_text_head(struct str a, struct str b);
