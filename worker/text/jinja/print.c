#include "worker/text/jinja/print.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "worker/text/jinja/pystr.h"
#include "worker/text/utf8.h"

enum { FORMAT_STEPS = 8 };

/* For numbers and escapes, which are short. */
PRINTF_LIKE(2) static void write_formatted(struct run *run, const char *format, ...)
{
    char text[48];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    run_charge(run, FORMAT_STEPS);
    run_write(run, str_from(text));
}

/* The fewest digits that read back the same, with an exponent outside 1e-4 to 1e16. */
static void write_float(struct run *run, double real)
{
    if (!isfinite(real))
        run_fail(run, "cannot print a float that is not finite");
    char text[32];
    int decimals = -1;
    do {
        run_charge(run, (size_t)2 * FORMAT_STEPS);
        snprintf(text, sizeof text, "%.*e", ++decimals, real);
    } while (strtod(text, nullptr) != real && decimals < DBL_DECIMAL_DIG - 1);
    int exponent = (int)strtol(strchr(text, 'e') + 1, nullptr, 10);
    if (exponent < -4 || exponent >= 16)
        run_write(run, str_from(text));
    else
        write_formatted(run, "%.*f", MAX(decimals - exponent, 1), real);
}

static void write_number(struct run *run, struct value number)
{
    if (number.type == VALUE_INT)
        write_formatted(run, "%jd", (intmax_t)number.integer);
    else if (number.text.len)
        run_write(run, number.text);
    else
        write_float(run, number.real);
}

enum quoting { QUOTE_PYTHON, QUOTE_JSON, QUOTE_JSON_ASCII };

static bool needs_escape(int32_t code, char quote, enum quoting quoting)
{
    if (code < 0x7f)
        return code < ' ' || code == '\\' || code == quote;
    if (quoting != QUOTE_PYTHON)
        return quoting == QUOTE_JSON_ASCII;
    /* Python leaves as they are all but separators and the "other" categories. */
    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_CN || category >= UTF8PROC_CATEGORY_ZS;
}

static void write_escape(struct run *run, int32_t code, enum quoting quoting)
{
    static const char named[] = "\\\"'\n\r\t\b\f", letters[] = "\\\"'nrtbf";
    const char *found = code && code < 0x80 ? strchr(named, code) : nullptr;
    if (found && (quoting != QUOTE_PYTHON || (code != '\b' && code != '\f')))
        run_write(run, (struct str){(char[]){'\\', letters[found - named]}, 2});
    else if (quoting == QUOTE_PYTHON && code < 0x100)
        write_formatted(run, "\\x%02x", code);
    else if (code < 0x10000)
        write_formatted(run, "\\u%04x", code);
    else if (quoting == QUOTE_PYTHON)
        write_formatted(run, "\\U%08x", code);
    else
        write_formatted(run, "\\u%04x\\u%04x", 0xd800 + ((code - 0x10000) >> 10),
                        0xdc00 + (code & 0x3ff));
}

static void write_quoted(struct run *run, struct str text, enum quoting quoting)
{
    bool single = quoting == QUOTE_PYTHON && (!str_contains(text, "'") || str_contains(text, "\""));
    struct str quote = single ? STR("'") : STR("\"");
    run_write(run, quote);
    size_t written = 0;
    for (size_t start = 0, end = 0; start < text.len; start = end) {
        int32_t code = utf8_next(text, &end);
        if (needs_escape(code, quote.data[0], quoting)) {
            run_write(run, (struct str){text.data + written, start - written});
            write_escape(run, code, quoting);
            written = end;
        }
    }
    run_write(run, str_skip(text, written));
    run_write(run, quote);
}

static void write_repr_items(struct run *run, struct value value)
{
    const char *brackets = value.type == VALUE_LIST ? "[]" : value.type == VALUE_DICT ? "{}" : "()";
    const struct collection *items = value.items;
    run_enter(run);
    run_write(run, (struct str){brackets, 1});
    for (size_t i = 0; i < items->count; i++) {
        if (i)
            run_write(run, STR(", "));
        if (value.type == VALUE_DICT) {
            write_quoted(run, items->keys[i], QUOTE_PYTHON);
            run_write(run, STR(": "));
        }
        if (items->values[i].type == VALUE_STRING)
            write_quoted(run, value_need_string(run, items->values[i], "quote"), QUOTE_PYTHON);
        else if (items->values[i].type == VALUE_UNDEFINED)
            run_write(run, STR("Undefined"));
        else
            print_text(run, items->values[i]);
    }
    if (value.type == VALUE_TUPLE && items->count == 1)
        run_write(run, STR(","));
    run_write(run, (struct str){brackets + 1, 1});
    run_leave(run);
}

void print_text(struct run *run, struct value value)
{
    switch (value.type) {
    case VALUE_UNDEFINED:
        break;
    case VALUE_NONE:
        run_write(run, STR("None"));
        break;
    case VALUE_BOOL:
        run_write(run, value.integer ? STR("True") : STR("False"));
        break;
    case VALUE_INT:
    case VALUE_FLOAT:
        write_number(run, value);
        break;
    case VALUE_STRING:
        run_write(run, value.text);
        break;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_DICT:
        write_repr_items(run, value);
        break;
    default:
        value_fail(run, value, "print");
    }
}

struct value print_to_string(struct run *run, struct value value)
{
    if (value.type == VALUE_STRING)
        return value;
    size_t start = run->out->len;
    print_text(run, value);
    return value_string(run_take(run, start));
}

static void write_json(struct run *run, struct value value, const struct json_style *style,
                       size_t level);

static void write_indent(struct run *run, const struct json_style *style, size_t level)
{
    if (!style->indented)
        return;
    run_write(run, STR("\n"));
    while (level--)
        run_write(run, style->indent);
}

static int compare_keys(const void *a, const void *b, void *keys)
{
    const struct str *all = keys;
    return pystr_order(all[*(const size_t *)a], all[*(const size_t *)b]);
}

/* The members' indexes in the order of their keys. */
static const size_t *sort_keys(struct run *run, const struct collection *items)
{
    size_t *order = run_alloc(run, items->count, sizeof *order);
    for (size_t i = 0; i < items->count; i++)
        order[i] = i;
    qsort_r(order, items->count, sizeof *order, compare_keys, items->keys);
    return order;
}

static void write_json_items(struct run *run, struct value value, const struct json_style *style,
                             size_t level)
{
    bool keyed = value.type == VALUE_DICT;
    const struct collection *items = value.items;
    const size_t *order = keyed && style->sort_keys ? sort_keys(run, items) : nullptr;
    run_enter(run);
    run_write(run, keyed ? STR("{") : STR("["));
    for (size_t i = 0; i < items->count; i++) {
        size_t index = order ? order[i] : i;
        if (i)
            run_write(run, style->item_separator);
        write_indent(run, style, level + 1);
        if (keyed) {
            write_json(run, value_string(items->keys[index]), style, level);
            run_write(run, style->key_separator);
        }
        write_json(run, items->values[index], style, level + 1);
    }
    if (items->count)
        write_indent(run, style, level);
    run_write(run, keyed ? STR("}") : STR("]"));
    run_leave(run);
}

static void write_json(struct run *run, struct value value, const struct json_style *style,
                       size_t level)
{
    switch (value.type) {
    case VALUE_NONE:
        run_write(run, STR("null"));
        break;
    case VALUE_BOOL:
        run_write(run, value.integer ? STR("true") : STR("false"));
        break;
    case VALUE_INT:
    case VALUE_FLOAT:
        write_number(run, value);
        break;
    case VALUE_STRING:
        write_quoted(run, value.text, style->ensure_ascii ? QUOTE_JSON_ASCII : QUOTE_JSON);
        break;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_DICT:
        write_json_items(run, value, style, level);
        break;
    default:
        value_fail(run, value, "write JSON for");
    }
}

void print_json(struct run *run, struct value value, const struct json_style *style)
{
    write_json(run, value, style, 0);
}
