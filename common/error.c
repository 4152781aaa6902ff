#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/str.h"

void error_vset(struct error *error, const char *format, va_list args)
{
    char text[sizeof error->message + 1];
    vsnprintf(text, sizeof text, format, args);
    struct str kept = str_clip(str_from(text), sizeof error->message - 1);
    memcpy(error->message, kept.data, kept.len);
    error->message[kept.len] = '\0';
}

int error_set(struct error *error, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    error_vset(error, format, args);
    va_end(args);
    return -1;
}

int error_wrap(struct error *error, const char *format, ...)
{
    struct error context;
    va_list args;
    va_start(args, format);
    error_vset(&context, format, args);
    va_end(args);
    return error_set(error, "%s: %s", context.message, error->message);
}
