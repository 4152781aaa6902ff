#include "common/log.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/str.h"

const char *const log_level_names[] = {"error", "warn", "info", "debug", NULL};

static enum log_level threshold = LOG_LEVEL_INFO;

void log_set_level(enum log_level level)
{
    threshold = level;
}

void log_write(enum log_level level, const char *format, ...)
{
    if (level > threshold)
        return;

    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    for (char *c = text; *c; c++)
        if (iscntrl((unsigned char)*c))
            *c = '?';
    struct str message = str_clip(str_from(text), sizeof text - 2);

    int64_t now_us = clock_unix_us();
    time_t seconds = now_us / SECOND_US;
    struct tm utc;
    char stamp[32];
    strftime(stamp, sizeof stamp, "%FT%T", gmtime_r(&seconds, &utc));
    fprintf(stderr, "%s.%03dZ %-5s %.*s\n", stamp, (int)(now_us % SECOND_US / MILLISECOND_US),
            log_level_names[level], STR_FMT(message));
}
