/* Macros that every module needs. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN, MAX */

#define WARMPATH_VERSION "0.1.0"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

constexpr size_t KIB = 1024;
constexpr size_t MIB = 1024 * KIB;

/* Times and durations are int64_t microseconds, named `_us`. */
constexpr int64_t MILLISECOND_US = 1000;
constexpr int64_t SECOND_US = 1000000;
