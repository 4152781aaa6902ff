/* What embeddings hardly see in a question, and yet changes its answer. No I/O.
 *
 *   "Is -5 not below 3?"       signs:  -  5  not  3      two questions' must be equal
 *   "Celsius to Fahrenheit"    words:  celsiu  to  fahrenheit
 *   "Fahrenheit to Celsius"            two have changed sides round a third
 *
 * Each rule can only turn a hit into a miss. Negations are known in English alone. */
#pragma once

#include "common/buf.h"

/* Any later ones count as signs, which bounds the time of a comparison. */
enum { WORDING_WORDS_MAX = 256 };

struct wording_word {
    uint32_t stem;        /* a hash */
    uint16_t rank, count; /* it is the `rank`th of `count` with this stem */
};

struct wording {
    const struct wording_word *words;
    size_t count;
};

/* Takes a question in the spelling of jspell_shortest(). Appends its signs to `signs`, and returns
 * how many of `words` it has filled. */
size_t wording_read(struct str spelt, struct wording_word words[WORDING_WORDS_MAX],
                    struct buf *signs);

/* Whether two questions with equal signs, whose embeddings have this cosine, may share an answer.
 * They may not if two words stand on opposite sides of a third; a clause may move. Nor if the
 * embedder seems not to read their script, and so finds all its texts alike: they share under half
 * of the shorter one's words, or differ in words and not in their vectors. */
bool wording_agrees(struct wording one, struct wording other, double cosine);
