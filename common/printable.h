/* Makes text from users and servers safe for a terminal, JSON and XML. */
#pragma once

#include "common/str.h"

/* Copies as much of `text` as fits in `size` bytes with a NUL. A control character becomes a space,
 * and a byte that is not UTF-8 a question mark. Returns `out`. */
char *printable_copy(char *out, size_t size, struct str text);
