/* What the hub's headers say of a file, over a chain of redirects. No I/O. */
#pragma once

#include "worker/model/hub_http.h"

/* It starts zeroed, but for `file.bytes`, which is -1. */
struct hub_reply {
    struct hub_file file;
    char error_code[NAME_MAX + 1];
    bool linked; /* a redirect to storage has described the file, which ends the chain */
};

void hub_reply_read_header(struct hub_reply *reply, struct str line);
