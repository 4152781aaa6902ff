#include "common/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>

#include "common/clock.h"
#include "common/str.h"

enum { MESSAGE_BYTES_MAX = 1024 };

const char *const log_level_names[] = {"error", "warn", "info", "debug", nullptr};
const char *const log_format_names[] = {"text", "json", nullptr};

static enum log_level threshold = LOG_LEVEL_INFO;
static enum log_format line_format = LOG_FORMAT_TEXT;

void log_set_level(enum log_level level)
{
    threshold = level;
}

void log_set_format(enum log_format format)
{
    line_format = format;
}

static bool may_break_line(utf8proc_int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_ZL ||
           category == UTF8PROC_CATEGORY_ZP;
}

/* `out` has room for twice the text and a NUL. Allocates nothing, so that it can report a lack of
 * memory. */
static void make_printable(char *out, struct str text)
{
    while (text.len) {
        utf8proc_int32_t character;
        utf8proc_ssize_t len = utf8proc_iterate((const utf8proc_uint8_t *)text.data,
                                                (utf8proc_ssize_t)text.len, &character);
        if (line_format == LOG_FORMAT_JSON && (character == '"' || character == '\\'))
            *out++ = '\\';
        if (len < 0 || may_break_line(character))
            *out++ = '?';
        else
            out = mempcpy(out, text.data, (size_t)len);
        text = str_skip(text, len < 0 ? 1 : (size_t)len);
    }
    *out = '\0';
}

void log_write(enum log_level level, const char *format, ...)
{
    if (level > threshold)
        return;

    char text[MESSAGE_BYTES_MAX], message[2 * MESSAGE_BYTES_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    make_printable(message, str_clip(str_from(text), sizeof text - 2));

    int64_t now_us = clock_unix_us();
    time_t seconds = now_us / SECOND_US;
    struct tm utc;
    char stamp[32];
    strftime(stamp, sizeof stamp, "%FT%T", gmtime_r(&seconds, &utc));
    fprintf(stderr,
            line_format == LOG_FORMAT_JSON
                ? "{\"time\":\"%s.%03dZ\",\"level\":\"%s\",\"message\":\"%s\"}\n"
                : "%s.%03dZ %-5s %s\n",
            stamp, (int)(now_us % SECOND_US / MILLISECOND_US), log_level_names[level], message);
}
