#include "router/front/splice_usage.h"

#define USAGE_SIGN "_tokens\""

static bool is_usage(struct jreader *reader, struct str line)
{
    struct error ignored;
    if (line.len > SPLICE_USAGE_LINE_BYTES_MAX || !str_starts(line, "data:") ||
        !str_contains(line, USAGE_SIGN))
        return false;
    const struct jvalue *event = jreader_parse(reader, str_skip(line, strlen("data:")), &ignored);
    return jvalue_is(jvalue_get(event, "usage"), JVALUE_OBJECT) && !jvalue_get(event, "error") &&
           !jvalue_first(jvalue_get(event, "choices"));
}

/* The blank line that ends the event goes with it. */
static void pass_line(struct splice_usage *filter, struct jreader *reader, struct str line)
{
    bool ends_usage = filter->after_usage && (str_is(line, "\n") || str_is(line, "\r\n"));
    filter->after_usage = !filter->in_long_line && is_usage(reader, line);
    filter->in_long_line = false;
    if (!ends_usage && !filter->after_usage)
        buf_put(&filter->out, line);
}

struct str splice_usage_pass(struct splice_usage *filter, struct jreader *reader, struct str data)
{
    struct buf *held = &filter->line;
    if (!held->len && !filter->after_usage && !filter->in_long_line &&
        (!data.len || data.data[data.len - 1] == '\n') && !str_contains(data, USAGE_SIGN))
        return data;

    buf_clear(&filter->out);
    for (const char *end; data.len && (end = memchr(data.data, '\n', data.len));) {
        struct str line = {data.data, (size_t)(end + 1 - data.data)};
        data = str_skip(data, line.len);
        if (held->len) {
            buf_put(held, line);
            line = buf_str(held);
        }
        pass_line(filter, reader, line);
        held->len = 0;
    }
    buf_put(held, data);
    if (filter->in_long_line || held->len > SPLICE_USAGE_LINE_BYTES_MAX) {
        buf_put(&filter->out, buf_str(held));
        held->len = 0;
        filter->in_long_line = true;
        filter->after_usage = false;
    }
    filter->failed |= held->failed || filter->out.failed;
    return buf_str(&filter->out);
}

struct str splice_usage_rest(const struct splice_usage *filter)
{
    return buf_str(&filter->line);
}

void splice_usage_free(struct splice_usage *filter)
{
    buf_free(&filter->line);
    buf_free(&filter->out);
}
