#include "proto/prometheus.h"

#include <math.h>
#include <stdlib.h>

void prometheus_family(struct buf *out, const char *name, const char *type, const char *help)
{
    buf_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void put_label_value(struct buf *out, const char *value)
{
    for (; *value; value++) {
        if (strchr("\\\"\n", *value))
            buf_put(out, STR("\\"));
        buf_append(out, *value == '\n' ? "n" : value, 1);
    }
}

void prometheus_sample(struct buf *out, const char *name, const char *const *labels, double value)
{
    buf_put(out, str_from(name));
    for (size_t i = 0; labels && labels[i]; i += 2) {
        buf_printf(out, "%c%s=\"", i ? ',' : '{', labels[i]);
        put_label_value(out, labels[i + 1]);
        buf_put(out, labels[i + 2] ? STR("\"") : STR("\"}"));
    }
    buf_printf(out, " %.15g\n", value);
}

void prometheus_single(struct buf *out, const char *name, const char *type, const char *help,
                       double value)
{
    prometheus_family(out, name, type, help);
    prometheus_sample(out, name, nullptr, value);
}

static double read_number(struct str text)
{
    char digits[48], *end;
    if (!text.len || text.len >= sizeof digits)
        return NAN;
    memcpy(digits, text.data, text.len);
    digits[text.len] = '\0';
    double value = strtod(digits, &end);
    return *end ? NAN : value;
}

bool prometheus_next(struct str *text, struct prometheus_line *line)
{
    while (text->len) {
        struct str rest = str_trim(str_cut(text, '\n'));
        if (!rest.len || rest.data[0] == '#')
            continue;
        /* Only numbers follow the labels, so the last brace closes them. */
        const char *close = memrchr(rest.data, '}', rest.len);
        line->labels = (struct str){rest.data, close ? (size_t)(close - rest.data) : 0};
        line->name = str_trim(close ? str_cut(&line->labels, '{') : str_cut(&rest, ' '));
        rest = str_trim(close ? str_skip(rest, (size_t)(close + 1 - rest.data)) : rest);
        line->value = read_number(str_cut(&rest, ' '));
        if (!isnan(line->value))
            return true;
    }
    return false;
}

struct str prometheus_label(const struct prometheus_line *line, const char *name)
{
    for (struct str rest = line->labels; rest.len; str_cut(&rest, ',')) {
        struct str label = str_trim(str_cut(&rest, '='));
        str_cut(&rest, '"');
        size_t len = 0;
        while (len < rest.len && rest.data[len] != '"')
            len += rest.data[len] == '\\' ? 2 : 1;
        len = MIN(len, rest.len);
        if (str_is(label, name))
            return (struct str){rest.data, len};
        rest = str_skip(rest, len);
    }
    return (struct str){};
}

double prometheus_label_number(const struct prometheus_line *line, const char *name)
{
    return read_number(prometheus_label(line, name));
}
