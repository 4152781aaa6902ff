/* Hexadecimal digits, without the cost of printf on a request's path. */
#pragma once

#include "common/base.h"

/* Writes the last `count` digits of `value` in lower case, and no NUL. */
static inline void hex_write(char *out, size_t count, uint64_t value)
{
    for (; count; value /= 16)
        out[--count] = "0123456789abcdef"[value % 16];
}
