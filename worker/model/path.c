#include "worker/model/path.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

int path_format(struct path *path, struct error *error, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t len = (size_t)vsnprintf(path->text, sizeof path->text, format, args);
    va_end(args);
    return len < sizeof path->text ? 0 : error_set(error, "path too long: %s", path->text);
}

bool path_exists(const struct path *path)
{
    return access(path->text, F_OK) == 0;
}

int path_make_parents(const struct path *path, struct error *error)
{
    struct path parent = *path;
    for (char *slash = parent.text; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(parent.text, 0777) && errno != EEXIST)
            return error_set(error, "cannot create %s: %s", parent.text, strerror(errno));
    }
    return 0;
}

bool path_is_plain_name(struct str name)
{
    for (size_t i = 0; i < name.len; i++) {
        char c = name.data[i];
        if (!isalnum((unsigned char)c) && c != '-' && c != '_' && c != '.')
            return false;
    }
    return name.len && name.len <= NAME_MAX && name.data[0] != '.';
}
