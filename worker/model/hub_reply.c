#include "worker/model/hub_reply.h"

#include <stdio.h>
#include <stdlib.h>

/* Leaves `name` alone unless `value` is a plain name: these become file names. */
static void keep_name(char name[NAME_MAX + 1], struct str value)
{
    if (str_starts(value, "W/"))
        value = str_skip(value, 2);
    if (value.len >= 2 && str_starts(value, "\""))
        value = (struct str){value.data + 1, value.len - 2};
    if (path_is_plain_name(value))
        snprintf(name, NAME_MAX + 1, "%.*s", STR_FMT(value));
}

void hub_reply_read_header(struct hub_reply *reply, struct str line)
{
    struct str name = str_trim(str_cut(&line, ':')), value = str_trim(line);
    if (str_is_nocase(name, "x-repo-commit"))
        keep_name(reply->file.commit, value);
    if (str_is_nocase(name, "x-error-code"))
        keep_name(reply->error_code, value);
    if (str_is_nocase(name, "x-linked-size")) {
        char digits[NAME_MAX + 1] = "-1";
        keep_name(digits, value);
        reply->file.bytes = strtoll(digits, nullptr, 10);
    }
    reply->linked |= str_is_nocase(name, "x-linked-etag");
    if (str_is_nocase(name, reply->linked ? "x-linked-etag" : "etag"))
        keep_name(reply->file.etag, value);
}
