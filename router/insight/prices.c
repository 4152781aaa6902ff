#include "router/insight/prices.h"

#include <math.h>
#include <stdlib.h>
#include <yaml.h>

constexpr double TOKENS_PRICED = 1e6;
constexpr double PRICE_MAX = 1e12;
enum { QUOTED_BYTES_MAX = 60 };

struct entry {
    struct str model; /* owned */
    struct price price;
    size_t line;
};

struct prices {
    struct entry *entries; /* sorted by model */
    size_t count;
};

/* Events and not a document, so that deep nesting is refused at its first step. */
struct reader {
    yaml_parser_t parser;
    yaml_event_t event;
    struct error *error;
};

static size_t line_of(const struct reader *reader)
{
    return reader->event.start_mark.line + 1;
}

static struct str scalar_of(const struct reader *reader)
{
    return (struct str){(const char *)reader->event.data.scalar.value,
                        reader->event.data.scalar.length};
}

static int advance(struct reader *reader)
{
    const yaml_parser_t *parser = &reader->parser;
    yaml_event_delete(&reader->event);
    if (yaml_parser_parse(&reader->parser, &reader->event))
        return 0;
    if (parser->error == YAML_READER_ERROR)
        return error_set(reader->error, "byte %zu: %s", parser->problem_offset, parser->problem);
    return error_set(reader->error, "line %zu: %s", parser->problem_mark.line + 1,
                     parser->problem ? parser->problem : "out of memory");
}

/* Returns 1 at a mapping's next key, 0 at its end, or -1. */
static int next_key(struct reader *reader)
{
    return advance(reader) ? -1 : reader->event.type != YAML_MAPPING_END_EVENT;
}

static int expect(struct reader *reader, yaml_event_type_t type, const char *what)
{
    if (reader->event.type == type)
        return 0;
    return error_set(reader->error, "line %zu: expected %s", line_of(reader), what);
}

static int read_amount(struct reader *reader, double *amount)
{
    if (advance(reader) || expect(reader, YAML_SCALAR_EVENT, "a price"))
        return -1;
    struct str text = scalar_of(reader), digits = str_trim(text);
    digits = str_skip(digits, str_starts(digits, "$"));
    char *end;
    *amount = strtod(digits.data, &end);
    if (digits.len && end == digits.data + digits.len && *amount >= 0 && *amount <= PRICE_MAX)
        return 0;
    return error_set(reader->error, "line %zu: '%.*s' is not a price; write one as 0.30 or 1500",
                     line_of(reader), STR_FMT(str_clip(text, QUOTED_BYTES_MAX)));
}

static double *field_named(struct price *price, struct str name)
{
    return str_is(name, "input")                                  ? &price->input
           : str_is(name, "output")                               ? &price->output
           : str_is(name, "read")                                 ? &price->read
           : str_is(name, "write-5m") || str_is(name, "write_5m") ? &price->write_5m
           : str_is(name, "write-1h") || str_is(name, "write_1h") ? &price->write_1h
                                                                  : nullptr;
}

static int read_field(struct reader *reader, struct price *price)
{
    if (expect(reader, YAML_SCALAR_EVENT, "the name of a price"))
        return -1;
    struct str name = str_clip(scalar_of(reader), QUOTED_BYTES_MAX);
    double *field = field_named(price, name);
    if (!field)
        return error_set(reader->error,
                         "line %zu: '%.*s' is none of input, output, read, write-5m and write-1h",
                         line_of(reader), STR_FMT(name));
    if (!isnan(*field))
        return error_set(reader->error, "line %zu: '%.*s' is given twice", line_of(reader),
                         STR_FMT(name));
    return read_amount(reader, field);
}

static int read_price(struct reader *reader, struct entry *entry)
{
    struct price *price = &entry->price;
    *price = (struct price){NAN, NAN, NAN, NAN, NAN};
    if (advance(reader) ||
        expect(reader, YAML_MAPPING_START_EVENT, "prices, as in {input: 3, output: 15, read: 0.3}"))
        return -1;
    for (int more; (more = next_key(reader));)
        if (more < 0 || read_field(reader, price))
            return -1;
    if (isnan(price->input) || isnan(price->output) || isnan(price->read))
        return error_set(reader->error, "line %zu: a model needs prices for input, output and read",
                         entry->line);
    price->write_5m = isnan(price->write_5m) ? price->input : price->write_5m;
    price->write_1h = isnan(price->write_1h) ? price->write_5m : price->write_1h;
    return 0;
}

static int read_entry(struct reader *reader, struct prices *prices)
{
    if (expect(reader, YAML_SCALAR_EVENT, "a model's name"))
        return -1;
    if (prices->count == PRICES_MODELS_MAX)
        return error_set(reader->error, "line %zu: there are more than %d models", line_of(reader),
                         PRICES_MODELS_MAX);
    struct buf model = {};
    buf_put(&model, scalar_of(reader));
    if (model.failed)
        return error_set(reader->error, "out of memory");
    struct entry *entry = &prices->entries[prices->count++];
    *entry = (struct entry){buf_str(&model), .line = line_of(reader)};
    return read_price(reader, entry);
}

static int read_table(struct reader *reader, struct prices *prices)
{
    do
        if (advance(reader))
            return -1;
    while (reader->event.type == YAML_STREAM_START_EVENT ||
           reader->event.type == YAML_DOCUMENT_START_EVENT);
    if (expect(reader, YAML_MAPPING_START_EVENT,
               "lines of MODEL: {input: 3, output: 15, read: 0.3}"))
        return -1;
    for (int more; (more = next_key(reader));)
        if (more < 0 || read_entry(reader, prices))
            return -1;
    do
        if (advance(reader))
            return -1;
    while (reader->event.type == YAML_DOCUMENT_END_EVENT);
    return expect(reader, YAML_STREAM_END_EVENT, "one table, and nothing after it");
}

/* An entry begins with its model. */
static int compare_models(const void *left, const void *right)
{
    return str_compare(*(const struct str *)left, *(const struct str *)right);
}

static int sort_entries(struct prices *prices, struct error *error)
{
    struct entry *entries = prices->entries;
    qsort(entries, prices->count, sizeof *entries, compare_models);
    for (size_t i = 1; i < prices->count; i++)
        if (!compare_models(&entries[i - 1], &entries[i]))
            return error_set(error, "lines %zu and %zu price the same model",
                             MIN(entries[i - 1].line, entries[i].line),
                             MAX(entries[i - 1].line, entries[i].line));
    return prices->count ? 0 : error_set(error, "it prices no model");
}

struct prices *prices_parse(struct str text, struct error *error)
{
    struct reader reader = {.error = error};
    struct prices *prices = calloc(1, sizeof *prices);
    int result = -1;
    if (text.len > PRICES_FILE_BYTES_MAX) {
        error_set(error, "it is over 1 MiB");
    } else if (!prices || !(prices->entries = calloc(PRICES_MODELS_MAX, sizeof(struct entry))) ||
               !yaml_parser_initialize(&reader.parser)) {
        error_set(error, "out of memory");
    } else {
        yaml_parser_set_input_string(&reader.parser,
                                     (const unsigned char *)(text.len ? text.data : ""), text.len);
        result = read_table(&reader, prices) || sort_entries(prices, error);
        yaml_event_delete(&reader.event);
        yaml_parser_delete(&reader.parser);
    }
    if (!result)
        return prices;
    prices_free(prices);
    return nullptr;
}

struct prices *prices_load(const char *path, struct error *error)
{
    struct buf text = {};
    struct prices *prices = nullptr;
    if (!buf_read_file(&text, path, error) && !(prices = prices_parse(buf_str(&text), error)))
        error_wrap(error, "%s", path);
    buf_free(&text);
    return prices;
}

void prices_free(struct prices *prices)
{
    if (!prices)
        return;
    for (size_t i = 0; i < prices->count; i++)
        free((void *)prices->entries[i].model.data);
    free(prices->entries);
    free(prices);
}

const struct price *prices_find(const struct prices *prices, struct str model)
{
    const struct str names[] = {model, STR("*")};
    for (size_t i = 0; prices && i < COUNT(names); i++) {
        const struct entry *found =
            bsearch(&names[i], prices->entries, prices->count, sizeof *found, compare_models);
        if (found)
            return &found->price;
    }
    return nullptr;
}

const struct price *prices_at(const struct prices *prices, size_t index, struct str *model)
{
    if (index >= prices->count)
        return nullptr;
    *model = prices->entries[index].model;
    return &prices->entries[index].price;
}

struct bill price_bill(const struct price *price, const struct token_counts *tokens)
{
    double prompt = (double)(tokens->input + tokens->read + tokens->write_5m + tokens->write_1h);
    struct bill bill = {
        .input = (double)tokens->input * price->input / TOKENS_PRICED,
        .output = (double)tokens->output * price->output / TOKENS_PRICED,
        .read = (double)tokens->read * price->read / TOKENS_PRICED,
        .write = ((double)tokens->write_5m * price->write_5m +
                  (double)tokens->write_1h * price->write_1h) /
                 TOKENS_PRICED,
    };
    bill.total = bill.input + bill.output + bill.read + bill.write;
    bill.without_cache = prompt * price->input / TOKENS_PRICED + bill.output;
    bill.saved = bill.without_cache - bill.total;
    return bill;
}

double price_break_even_hits(const struct price *price, double write)
{
    if (price->read >= price->input)
        return INFINITY;
    return MAX(write - price->input, 0) / (price->input - price->read);
}
