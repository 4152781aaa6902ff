#include "common/buf.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { CAPACITY_MIN = 192, FILE_READ_BYTES = 64 * 1024 };

char *buf_grow(struct buf *buf, size_t count)
{
    if (buf->failed)
        return nullptr;

    size_t capacity = MAX(MAX(buf->len + count, 2 * buf->capacity), (size_t)CAPACITY_MIN);
    char *data = count < SIZE_MAX / 4 ? realloc(buf->data, capacity + BUF_PADDING) : nullptr;
    if (!data) {
        buf->failed = true;
        return nullptr;
    }
    buf->data = data;
    buf->capacity = capacity;
    return data + buf->len;
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    size_t needed = 0;
    for (char *room; (room = buf_reserve(buf, needed));) {
        size_t available = buf->capacity - buf->len;
        va_list args;
        va_start(args, format);
        needed = (size_t)vsnprintf(room, available + 1, format, args); /* NUL goes in the padding */
        va_end(args);
        if (needed <= available) {
            buf->len += needed;
            return;
        }
    }
}

void buf_put_decimal(struct buf *buf, uint64_t value)
{
    char digits[20];
    size_t start = sizeof digits;
    do
        digits[--start] = (char)('0' + value % 10);
    while (value /= 10);
    buf_append(buf, digits + start, sizeof digits - start);
}

void buf_consume(struct buf *buf, size_t count)
{
    buf->len -= count;
    if (buf->len)
        memmove(buf->data, buf->data + count, buf->len);
}

const char *buf_cstr(struct buf *buf)
{
    if (!buf->data)
        return "";
    buf->data[buf->len] = '\0';
    return buf->data;
}

int buf_read_file(struct buf *buf, const char *path, struct error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return error_set(error, "cannot open %s: %s", path, strerror(errno));
    for (char *room; !feof(file) && !ferror(file) && (room = buf_reserve(buf, FILE_READ_BYTES));)
        buf->len += fread(room, 1, FILE_READ_BYTES, file);
    int result = feof(file) ? 0 : error_set(error, "cannot read %s: %s", path, strerror(errno));
    fclose(file);
    return result;
}

void buf_free(struct buf *buf)
{
    free(buf->data);
    *buf = (struct buf){};
}
