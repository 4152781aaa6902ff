#include "common/jwrite.h"

static int append(const char *text, size_t len, void *buf)
{
    buf_append(buf, text, len);
    return 0;
}

void jwrite_take(struct buf *buf, json_t *value)
{
    size_t flags = JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15);
    if (json_dump_callback(value, append, buf, flags))
        buf->failed = true;
    json_decref(value);
}
