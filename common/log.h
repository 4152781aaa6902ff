/* One line per event on standard error, from any thread. Never log prompts, salts or keys. */
#pragma once

#include "common/base.h"

enum log_level { LOG_LEVEL_ERROR, LOG_LEVEL_WARN, LOG_LEVEL_INFO, LOG_LEVEL_DEBUG };

/* The levels' names, ending in null: the choices of `--log-level`. */
extern const char *const log_level_names[];

enum log_format { LOG_FORMAT_TEXT, LOG_FORMAT_JSON };

/* Likewise for `--log-format`. A JSON line is an object with `time`, `level` and `message`. */
extern const char *const log_format_names[];

/* Call these before starting threads. */
void log_set_level(enum log_level level);
void log_set_format(enum log_format format);

/* Control characters and invalid UTF-8 are replaced, so quoted text cannot forge or break a line.
 */
void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warn(...) log_write(LOG_LEVEL_WARN, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)
