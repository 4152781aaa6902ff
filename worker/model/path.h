/* A file's path or a URL, built on the stack. */
#pragma once

#include <limits.h>

#include "common/error.h"
#include "common/str.h"

struct path {
    char text[PATH_MAX];
};

/* Fails rather than cut it short. No argument may point into `path`. */
int path_format(struct path *path, struct error *error, const char *format, ...) PRINTF_LIKE(3);

/* A link counts only if its target exists. */
bool path_exists(const struct path *path);

/* Creates the folders that lead to it. */
int path_make_parents(const struct path *path, struct error *error);

/* Whether `name` is safe both as one step of a path and in a URL: ASCII letters, digits, '-', '_'
 * and '.', and not starting with a dot. */
bool path_is_plain_name(struct str name);
