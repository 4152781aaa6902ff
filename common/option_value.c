#include "common/option_value.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "common/buf.h"

int option_list_add(struct option_list *list, const char *item, struct error *error)
{
    const char **items = realloc(list->items, (list->count + 1) * sizeof *items);
    if (!items)
        return error_set(error, "out of memory");
    list->items = items;
    items[list->count++] = item;
    return 0;
}

static int choice_index(const char *const *choices, const char *text)
{
    for (int i = 0; choices[i]; i++)
        if (!strcasecmp(choices[i], text))
            return i;
    return -1;
}

static int set_bool(const struct option_spec *spec, const char *text, struct error *error)
{
    static const char *const words[] = {"false", "true", "no", "yes",  "off",
                                        "on",    "0",    "1",  nullptr};
    int index = choice_index(words, text);
    if (index < 0)
        return error_set(error, "'%s' is neither true nor false", text);
    *(bool *)spec->value = index % 2;
    return 0;
}

static int set_choice(const struct option_spec *spec, const char *text, struct error *error)
{
    int index = choice_index(spec->choices, text);
    if (index >= 0) {
        *(int *)spec->value = index;
        return 0;
    }
    struct buf known = {};
    for (size_t i = 0; spec->choices[i]; i++)
        buf_printf(&known, "%s%s", i ? ", " : "", spec->choices[i]);
    error_set(error, "'%s' is not one of %s", text, buf_cstr(&known));
    buf_free(&known);
    return -1;
}

static int set_int(const struct option_spec *spec, const char *text, struct error *error)
{
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (end == text || *end || errno || value < spec->min || value > spec->max)
        return error_set(error, "'%s' is not a whole number from %" PRId64 " to %" PRId64, text,
                         spec->min, spec->max);
    *(int64_t *)spec->value = value;
    return 0;
}

static int set_real(const struct option_spec *spec, const char *text, struct error *error)
{
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= (double)spec->min && value <= (double)spec->max))
        return error_set(error, "'%s' is not a number from %" PRId64 " to %" PRId64, text,
                         spec->min, spec->max);
    *(double *)spec->value = value;
    return 0;
}

static int set_duration(const struct option_spec *spec, const char *text, struct error *error)
{
    static const char *const units[] = {"us", "ms", "s", "m", "h", nullptr};
    static const double unit_us[] = {1, 1e3, 1e6, 60e6, 3600e6};
    const double year_us = 365 * 24 * 3600e6;

    char *end;
    double count = strtod(text, &end);
    int unit = !strcmp(text, "0") ? 0 : choice_index(units, end + strspn(end, " "));
    if (end == text || unit < 0)
        return error_set(error, "'%s' is not a duration with a unit, such as 250ms, 2s or 5m",
                         text);
    double value_us = count * unit_us[unit];
    if (!(value_us >= (double)spec->min && value_us <= year_us))
        return error_set(error, "'%s' is not between %gs and a year", text,
                         (double)spec->min / 1e6);
    *(int64_t *)spec->value = (int64_t)(value_us + 0.5);
    return 0;
}

int option_value_set(const struct option_spec *spec, const char *text, struct error *error)
{
    switch (spec->type) {
    case OPTION_TEXT:
        *(const char **)spec->value = text;
        return 0;
    case OPTION_LIST:
        return option_list_add(spec->value, text, error);
    case OPTION_BOOL:
        return set_bool(spec, text, error);
    case OPTION_INT:
        return set_int(spec, text, error);
    case OPTION_REAL:
        return set_real(spec, text, error);
    case OPTION_DURATION:
        return set_duration(spec, text, error);
    case OPTION_CHOICE:
        return set_choice(spec, text, error);
    }
    abort();
}
