/* Python's string operations, on UTF-8. */
#pragma once

#include "common/str.h"

enum strip_sides { STRIP_LEFT = 1, STRIP_RIGHT = 2, STRIP_BOTH = 3 };

bool pystr_is_space(int32_t code);
/* Removes the characters of `chars`, or white space if its data is null. */
struct str pystr_strip(struct str text, struct str chars, enum strip_sides sides);
/* Where `needle` first occurs, or SIZE_MAX. */
size_t pystr_find(struct str text, struct str needle);
/* Negative, zero or positive, by code point. */
int pystr_order(struct str a, struct str b);
