/* One spelling for each JSON string, so that strings can be compared without being unescaped. */
#pragma once

#include "common/buf.h"

/* Takes what stands between a string's quotes, and gives the same text with only the escapes that
 * JSON demands, each in its shortest form. Most writers spell so already, and then the result is
 * `spelt` itself. Otherwise it lives in `scratch`, and is empty when out of memory. A broken escape
 * stays as it is. */
struct str jspell_shortest(struct str spelt, struct buf *scratch);

/* Whether a backslash escapes the byte at `place`. `text` begins outside any escape. */
bool jspell_is_escaped(struct str text, size_t place);
