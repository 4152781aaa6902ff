/* Finds added tokens in text, leftmost and then longest, before it is cut into words. */
#pragma once

#include "common/buf.h"

struct added_token {
    int32_t id;
    bool lstrip, rstrip; /* it swallows the white space on that side */
    bool single_word;    /* it does not count next to a letter, digit or underscore */
};

/* A trie; a zeroed one is empty. */
struct added_set {
    struct buf nodes;
    uint32_t roots[256]; /* by first byte */
};

/* `text` is not empty. Replaces a token with the same text. Returns -1 when out of memory. */
int added_put(struct added_set *set, struct str text, struct added_token token);
/* Withdraws the token with exactly this text, if there is one. */
void added_remove(struct added_set *set, struct str text);
/* The id of the token with exactly this text, or -1. */
int32_t added_find(const struct added_set *set, struct str text);
void added_free(struct added_set *set);

/* Zeroed to start on a text. */
struct added_match {
    int32_t id;
    size_t start, end; /* with the white space that it swallows */
    size_t resume;     /* where the search goes on */
};

/* Moves `match` to the next token in `text`, which is valid UTF-8. False if there is none. */
bool added_next(const struct added_set *set, struct str text, struct added_match *match);
