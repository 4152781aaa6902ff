/* Finds the very byte at which two bodies' prompts part, and names the usual causes. No I/O. */
#pragma once

#include "router/insight/overlap.h"

enum cause {
    CAUSE_TIMESTAMP,
    CAUSE_ID,
    CAUSE_FLOAT_NOISE,
    CAUSE_LINE_ENDINGS,
    CAUSE_WHITE_SPACE,
    CAUSE_REORDERED_KEYS,
    CAUSE_REORDERED_TOOLS,
    CAUSE_CHANGED_TOOLS,
    CAUSE_REWRITTEN_HISTORY,
    CAUSE_ANOTHER_MODEL,
    CAUSE_OPTION,
    CAUSE_OTHER,
    CAUSE_COUNT,
};

extern const struct cause_words {
    const char *name, *title, *advice;
} cause_words[CAUSE_COUNT];

enum { DIFFERENCE_PATH_BYTES = 200, DIFFERENCE_EXCERPT_BYTES = 160 };

/* Its texts are fit for a terminal. */
struct difference {
    enum cause cause;
    char path[DIFFERENCE_PATH_BYTES]; /* down to the value that differs */
    char before[DIFFERENCE_EXCERPT_BYTES], after[DIFFERENCE_EXCERPT_BYTES];
    /* If that is a string in both: the bytes that are alike at its start. */
    bool in_text;
    size_t same_head_bytes;
};

struct prompt {
    const struct jvalue *body;
    const struct key_outline *outline;
};

/* `overlap` is that of the two outlines, and has a place. */
struct difference difference_find(struct prompt now, struct prompt earlier,
                                  const struct overlap *overlap);
