/* A failure's cause in words, written into the caller's struct. */
#pragma once

#include <stdarg.h>

#include "common/base.h"

struct error {
    char message[512];
};

/* Both return -1, so that `return error_set(...)` fails a function. The message stays valid UTF-8
 * when it is cut short. */
int error_set(struct error *error, const char *format, ...) PRINTF_LIKE(2);
/* Puts "CONTEXT: " in front of the message that is there. */
int error_wrap(struct error *error, const char *format, ...) PRINTF_LIKE(2);
void error_vset(struct error *error, const char *format, va_list args);
