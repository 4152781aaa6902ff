/* A growing byte buffer; a zeroed one is empty.
 *
 * Running out of memory sets `failed` and drops that write and later ones, so a writer checks once,
 * at the end. */
#pragma once

#include "common/error.h"
#include "common/str.h"

/* Readable bytes past `capacity`, so that simdjson can parse in place. */
enum { BUF_PADDING = 64 };

struct buf {
    char *data;
    size_t len, capacity;
    bool failed;
};

/* The rare half of buf_reserve(). */
char *buf_grow(struct buf *buf, size_t count);

/* Makes room for `count` more bytes and returns where they go, or null. Leaves `len` alone. */
static inline char *buf_reserve(struct buf *buf, size_t count)
{
    bool fits = !buf->failed && buf->data && count <= buf->capacity - buf->len;
    return fits ? buf->data + buf->len : buf_grow(buf, count);
}

/* Inlined, since heads are written in dozens of small pieces of known length. */
static inline void buf_append(struct buf *buf, const void *data, size_t len)
{
    char *room = len ? buf_reserve(buf, len) : nullptr;
    if (room) {
        memcpy(room, data, len);
        buf->len += len;
    }
}

void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2);
/* Removes the first `count` bytes. */
void buf_consume(struct buf *buf, size_t count);
/* The contents with a NUL after them, valid until the next write. */
const char *buf_cstr(struct buf *buf);
/* Appends a whole file. */
int buf_read_file(struct buf *buf, const char *path, struct error *error);
/* Leaves the buffer empty and usable. */
void buf_free(struct buf *buf);

static inline void buf_put(struct buf *buf, struct str text)
{
    buf_append(buf, text.data, text.len);
}

static inline void buf_clear(struct buf *buf)
{
    buf->len = 0;
    buf->failed = false;
}

static inline struct str buf_str(const struct buf *buf)
{
    return (struct str){buf->data, buf->len};
}

/* The text that `buf_printf("%ju")` would write, without its cost on a request's path. */
void buf_put_decimal(struct buf *buf, uint64_t value);
