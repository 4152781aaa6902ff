#include "common/options.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <yaml.h>

#include "common/buf.h"
#include "common/option_value.h"

enum { SPECS_MAX = 96, NAME_BYTES_MAX = 64, CONFIG_BYTES_MAX = 1024 * 1024 };

/* Read in this order; the first to set an option keeps it. */
enum source { SOURCE_NONE, SOURCE_FLAG, SOURCE_VARIABLE, SOURCE_FILE };

struct parse {
    struct options *options;
    enum source set_by[SPECS_MAX];
    struct error *error;
};

static char fold(char c)
{
    return c == '_' ? '-' : (char)tolower((unsigned char)c);
}

/* Levenshtein's, blind to letter case and to `_` for `-`. */
static size_t edit_distance(struct str typed, const char *name)
{
    size_t row[NAME_BYTES_MAX + 1], len = strnlen(name, NAME_BYTES_MAX);
    for (size_t j = 0; j <= len; j++)
        row[j] = j;
    for (size_t i = 0; i < typed.len; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= len; j++) {
            size_t replaced = diagonal + (fold(typed.data[i]) != name[j - 1]);
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[len];
}

static const struct option_spec *find_spec(struct parse *parse, enum source source, struct str name)
{
    const struct options *options = parse->options;
    const char *nearest = "help";
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < options->count; i++) {
        size_t distance = edit_distance(name, options->specs[i].name);
        if (!distance)
            return &options->specs[i];
        if (distance < least) {
            least = distance;
            nearest = options->specs[i].name;
        }
    }

    char spelt[NAME_BYTES_MAX];
    snprintf(spelt, sizeof spelt, "%s", nearest);
    for (char *c = spelt; source == SOURCE_VARIABLE && *c; c++)
        *c = *c == '-' ? '_' : (char)toupper(*c);
    const char *prefix = source == SOURCE_FLAG ? "--" : source == SOURCE_FILE ? "" : "WARMPATH_";
    error_set(parse->error, "unknown option %s%.*s; did you mean %s%s?", prefix,
              STR_FMT(str_clip(name, NAME_BYTES_MAX)), prefix, spelt);
    return nullptr;
}

static int assign(struct parse *parse, const struct option_spec *spec, enum source source,
                  struct str text)
{
    enum source *set_by = &parse->set_by[spec - parse->options->specs];
    if (*set_by && *set_by != source)
        return 0;
    if (*set_by == SOURCE_FILE && spec->type != OPTION_LIST)
        return error_set(parse->error, "it takes one value, and has been given more");
    *set_by = source;

    char *copy = strndup(text.len ? text.data : "", text.len);
    if (!copy || option_list_add(&parse->options->owned, copy, parse->error)) {
        free(copy);
        return error_set(parse->error, "out of memory");
    }
    return option_value_set(spec, copy, parse->error); /* NOLINT(*.Malloc): `owned` has it */
}

static int read_flags(struct parse *parse, int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        struct str word = str_from(argv[i]);
        if (!str_starts(word, "--")) {
            if (!parse->options->operands || (word.len > 1 && word.data[0] == '-'))
                return error_set(parse->error, "unexpected argument '%s'; see --help", argv[i]);
            if (option_list_add(parse->options->operands, argv[i], parse->error))
                return -1;
            continue;
        }

        struct str value = str_skip(word, 2), name = str_cut(&value, '=');
        const struct option_spec *spec = nullptr;
        if (!str_is(name, "config") && !(spec = find_spec(parse, SOURCE_FLAG, name)))
            return -1;
        if (!strchr(argv[i], '=')) {
            if (spec && spec->type == OPTION_BOOL)
                value = STR("true");
            else if (i + 1 < argc && !str_starts(str_from(argv[i + 1]), "--"))
                value = str_from(argv[++i]);
            else
                return error_set(parse->error, "%s needs a value", argv[i]);
        }
        if (!spec)
            parse->options->config_path = value.data;
        else if (assign(parse, spec, SOURCE_FLAG, value))
            return error_wrap(parse->error, "--%s", spec->name);
    }
    return 0;
}

/* Kubernetes sets these in every pod beside a Service whose name starts with "warmpath". */
static bool is_service_link(const char *variable)
{
    static const char *const patterns[] = {"*_SERVICE_HOST=*", "*_SERVICE_PORT*=*", "*_PORT=*://*",
                                           "*_PORT_[0-9]*_*P*=*"};
    for (size_t i = 0; i < COUNT(patterns); i++)
        if (!fnmatch(patterns[i], variable, 0))
            return true;
    return false;
}

static int read_variables(struct parse *parse)
{
    for (char **variable = environ; *variable; variable++) {
        struct str value = str_from(*variable), full_name = str_cut(&value, '=');
        if (!str_starts(full_name, "WARMPATH_") || !value.len || is_service_link(*variable))
            continue;
        if (str_is(full_name, "WARMPATH_CONFIG")) {
            if (!parse->options->config_path && !parse->options->shares_variables)
                parse->options->config_path = value.data;
            continue;
        }
        struct str name = str_skip(full_name, strlen("WARMPATH_"));
        const struct option_spec *spec = find_spec(parse, SOURCE_VARIABLE, name);
        if (!spec && parse->options->shares_variables)
            continue;
        if (!spec)
            return -1;
        while (value.len) {
            struct str item = str_trim(str_cut(&value, spec->type == OPTION_LIST ? ',' : '\0'));
            if (item.len && assign(parse, spec, SOURCE_VARIABLE, item))
                return error_wrap(parse->error, "%.*s", STR_FMT(full_name));
        }
    }
    return 0;
}

static struct str scalar_of(const yaml_event_t *event)
{
    return (struct str){(const char *)event->data.scalar.value, event->data.scalar.length};
}

/* Events rather than a loaded document, so that nesting is refused before it costs anything. */
struct yaml_reader {
    bool in_mapping, in_list;
    const struct option_spec *spec; /* whose value comes next */
};

static int read_yaml_scalar(struct parse *parse, struct yaml_reader *reader, struct str text)
{
    const struct option_spec *spec = reader->spec;
    if (!spec)
        return (reader->spec = find_spec(parse, SOURCE_FILE, text)) ? 0 : -1;
    if (!reader->in_list)
        reader->spec = nullptr;
    if (text.len && assign(parse, spec, SOURCE_FILE, text))
        return error_wrap(parse->error, "%s", spec->name);
    return 0;
}

static int read_yaml_event(struct parse *parse, struct yaml_reader *reader,
                           const yaml_event_t *event)
{
    bool expected;
    switch (event->type) {
    case YAML_SCALAR_EVENT:
        if (reader->in_mapping)
            return read_yaml_scalar(parse, reader, scalar_of(event));
        expected = !scalar_of(event).len;
        break;
    case YAML_MAPPING_START_EVENT:
        expected = !reader->in_mapping;
        reader->in_mapping = true;
        break;
    case YAML_SEQUENCE_START_EVENT:
        expected = reader->spec && !reader->in_list;
        reader->in_list = true;
        break;
    case YAML_SEQUENCE_END_EVENT:
        *reader = (struct yaml_reader){.in_mapping = true};
        return 0;
    default:
        expected = event->type != YAML_ALIAS_EVENT;
    }
    return expected ? 0 : error_set(parse->error, "expected 'name: value' or 'name: [values]'");
}

static int read_yaml(struct parse *parse, struct str text)
{
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return error_set(parse->error, "out of memory");
    yaml_parser_set_input_string(&parser, (const unsigned char *)text.data, text.len);

    struct yaml_reader reader = {};
    int result = 0;
    size_t line = 0;
    for (bool ended = false; !ended && !result;) {
        yaml_event_t event;
        if (!yaml_parser_parse(&parser, &event)) {
            result = error_set(parse->error, "invalid YAML: %s", parser.problem);
            line = parser.problem_mark.line;
            break;
        }
        result = read_yaml_event(parse, &reader, &event);
        line = event.start_mark.line;
        ended = event.type == YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
    }
    yaml_parser_delete(&parser);
    return result ? error_wrap(parse->error, "%s, line %zu", parse->options->config_path, line + 1)
                  : 0;
}

static int read_config(struct parse *parse)
{
    struct buf text = {};
    int result = buf_read_file(&text, parse->options->config_path, parse->error);
    if (!result && text.len > CONFIG_BYTES_MAX)
        result = error_set(parse->error, "%s is over 1 MiB", parse->options->config_path);
    if (!result)
        result = read_yaml(parse, buf_str(&text));
    buf_free(&text);
    return result;
}

static void print_help(const struct options *options)
{
    printf("Usage: %s\n\n%s\n\nOptions:\n", options->usage, options->summary);
    for (size_t i = 0; i < options->count; i++) {
        const struct option_spec *spec = &options->specs[i];
        printf("  --%s", spec->name);
        for (size_t j = 0; spec->choices && spec->choices[j]; j++)
            printf("%c%s", j ? '|' : ' ', spec->choices[j]);
        if (spec->argument && !spec->choices)
            printf(" %s", spec->argument);
        if (spec->initial)
            printf("  (default %s)", spec->initial);
        printf("\n      %s\n", spec->help);
    }
    puts(
        "  --config FILE\n      A YAML file with any of the above as keys.\n  --help, --version\n\n"
        "Each option is also a variable: --some-name is WARMPATH_SOME_NAME.\n"
        "Flags win over variables, and variables over the file.");
    if (options->examples)
        printf("\nExamples:\n%s\n", options->examples);
}

enum options_result options_parse(struct options *options, int argc, char **argv,
                                  struct error *error)
{
    assert(options->count <= SPECS_MAX);
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "--help") || !strcmp(argv[i], "-h"))
            print_help(options);
        else if (!strcmp(argv[i], "--version"))
            printf("%s " WARMPATH_VERSION "\n", program_invocation_short_name);
        else
            continue;
        return OPTIONS_ANSWERED;
    }

    options->config_path = nullptr;
    struct parse parse = {.options = options, .error = error};
    if (read_flags(&parse, argc, argv) || read_variables(&parse) ||
        (options->config_path && read_config(&parse)))
        return OPTIONS_BAD;
    for (size_t i = 0; i < options->count; i++) {
        const struct option_spec *spec = &options->specs[i];
        if (!parse.set_by[i] && spec->initial && option_value_set(spec, spec->initial, error))
            return OPTIONS_BAD;
    }
    return OPTIONS_RUN;
}

void options_parse_or_exit(struct options *options, int argc, char **argv)
{
    struct error error;
    enum options_result result = options_parse(options, argc, argv, &error);
    if (result == OPTIONS_RUN)
        return;
    if (result == OPTIONS_BAD)
        fprintf(stderr, "%s: %s\n", program_invocation_short_name, error.message);
    options_free(options);
    exit(result == OPTIONS_BAD ? 2 : 0);
}

static void list_free(struct option_list *list)
{
    free(list->items);
    *list = (struct option_list){};
}

void options_free(struct options *options)
{
    for (size_t i = 0; i < options->count; i++)
        if (options->specs[i].type == OPTION_LIST)
            list_free(options->specs[i].value);
    if (options->operands)
        list_free(options->operands);
    for (size_t i = 0; i < options->owned.count; i++)
        free((void *)options->owned.items[i]);
    list_free(&options->owned);
}
