/* warmpath cost: when a cached prefix pays, and what recorded traffic would be billed. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "common/jwrite.h"
#include "common/option_value.h"
#include "router/cli/cost_traffic.h"
#include "router/cli/verbs.h"

enum { CHOICES_MAX = 16, QUOTED_BYTES_MAX = 100, AMOUNT_BYTES = 48 };
/* Advice is given on differences of at least these shares. */
constexpr double NOTABLE_SHARE = 0.01;
constexpr double POOR_HIT_RATE = 0.25;

struct cost {
    const char *prices_path, *model;
    struct price factors; /* its input and output are prices, and the rest multiples of input */
    struct option_list ttls, minimums, files;
    int64_t tokens, reads;
    bool json;

    struct prices *table;
    struct price flat;
    struct cost_traffic traffic;
    struct cost_scenario scenarios[CHOICES_MAX * CHOICES_MAX]; /* by TTL, then by minimum */
    size_t scenario_count;
    const struct cost_scenario *cheapest;
    struct cost_scenario endless;
};

static const struct price *price_of(const void *context, struct str model, struct error *error)
{
    const struct cost *cost = context;
    if (!cost->table)
        return &cost->flat;
    model = cost->model ? str_from(cost->model) : model;
    const struct price *price = prices_find(cost->table, model);
    if (price)
        return price;
    if (!model.len && !prices_at(cost->table, 1, &model))
        return prices_at(cost->table, 0, &model);
    error_set(error, "%s has no price for the model '%.*s'; add it or \"*\", or give --model",
              cost->prices_path, STR_FMT(str_clip(model, QUOTED_BYTES_MAX)));
    return nullptr;
}

/* The prices whose break-even is shown, in turn; null past the last. */
static const struct price *shown_price(const struct cost *cost, size_t index, struct str *model)
{
    struct error checked_before;
    if (cost->table && !cost->model)
        return prices_at(cost->table, index, model);
    *model = str_from(cost->model);
    return index ? nullptr : price_of(cost, *model, &checked_before);
}

static int read_prices(struct cost *cost, struct error *error)
{
    const struct price *factors = &cost->factors;
    cost->flat =
        (struct price){factors->input, factors->output, factors->input * factors->read,
                       factors->input * factors->write_5m, factors->input * factors->write_1h};
    if (!cost->prices_path)
        return 0;
    if (!(cost->table = prices_load(cost->prices_path, error)))
        return -1;
    return cost->model && !price_of(cost, STR(""), error) ? -1 : 0;
}

/* ---- Scenarios ---- */

/* Reads a list's items, which may have commas between them too. Returns their count, or -1. */
static int read_choices(const struct option_list *list, struct option_spec spec,
                        int64_t values[CHOICES_MAX], struct error *error)
{
    int count = 0;
    for (size_t i = 0; i < MAX(list->count, (size_t)1); i++) {
        for (struct str rest = str_from(list->count ? list->items[i] : spec.initial); rest.len;) {
            char text[QUOTED_BYTES_MAX];
            struct str item = str_trim(str_cut(&rest, ','));
            if (count == CHOICES_MAX)
                return error_set(error, "--%s takes at most %d values", spec.name, CHOICES_MAX);
            snprintf(text, sizeof text, "%.*s", STR_FMT(item));
            spec.value = &values[count++];
            if (option_value_set(&spec, text, error))
                return error_wrap(error, "--%s", spec.name);
        }
    }
    return count ? count : error_set(error, "--%s needs a value", spec.name);
}

#define TTLS "5m,1h"
#define MINIMUMS "0,1024,2048,4096"

static int list_scenarios(struct cost *cost, struct error *error)
{
    const struct option_spec ttl = {"ttl", OPTION_DURATION, .initial = TTLS, .min = SECOND_US};
    const struct option_spec minimum = {"min-prefix", OPTION_INT, .initial = MINIMUMS,
                                        .max = INT32_MAX};
    int64_t ttls_us[CHOICES_MAX], minimums[CHOICES_MAX];
    int ttl_count = read_choices(&cost->ttls, ttl, ttls_us, error);
    int minimum_count =
        ttl_count < 0 ? -1 : read_choices(&cost->minimums, minimum, minimums, error);
    for (int i = 0; i < ttl_count; i++)
        for (int j = 0; j < minimum_count; j++)
            cost->scenarios[cost->scenario_count++] =
                (struct cost_scenario){.ttl_us = ttls_us[i], .prefix_tokens_min = minimums[j]};
    return minimum_count < 0 ? -1 : 0;
}

static int play_file(struct cost *cost, struct error *error)
{
    cost->traffic.pricer = price_of;
    cost->traffic.pricer_context = cost;
    if (list_scenarios(cost, error) ||
        cost_traffic_load(&cost->traffic, cost->files.items[0], error))
        return -1;
    cost->cheapest = cost->scenarios;
    for (size_t i = 0; i < cost->scenario_count; i++) {
        cost_traffic_play(&cost->traffic, &cost->scenarios[i]);
        if (cost->scenarios[i].bill.total < cost->cheapest->bill.total)
            cost->cheapest = &cost->scenarios[i];
    }
    cost->endless.ttl_us = INT64_MAX;
    cost_traffic_play(&cost->traffic, &cost->endless);
    return 0;
}

static uint64_t prompt_tokens(const struct token_counts *tokens)
{
    return tokens->input + tokens->read + tokens->write_5m + tokens->write_1h;
}

static double hit_rate(const struct cost_scenario *scenario)
{
    return (double)scenario->tokens.read / MAX((double)prompt_tokens(&scenario->tokens), 1);
}

/* ---- Words ---- */

struct amount {
    char text[AMOUNT_BYTES];
};

/* Cents would round a short log's bill away. */
static struct amount dollars(double value)
{
    struct amount amount;
    int decimals = value && fabs(value) < 0.1 ? 4 : 2;
    snprintf(amount.text, sizeof amount.text, "%s$%.*f", value < 0 ? "-" : "", decimals,
             fabs(value));
    return amount;
}

static struct amount duration(int64_t duration_us)
{
    struct amount amount;
    int64_t unit_s = duration_us % (3600 * SECOND_US) == 0 ? 3600
                     : duration_us % (60 * SECOND_US) == 0 ? 60
                                                           : 1;
    snprintf(amount.text, sizeof amount.text, "%g%s",
             (double)duration_us / (double)(unit_s * SECOND_US),
             unit_s == 3600 ? "h"
             : unit_s == 60 ? "m"
                            : "s");
    return amount;
}

/* Each line of the advice ends in a newline. */
static void put_advice(struct buf *out, const struct cost *cost)
{
    const struct cost_scenario *best = cost->cheapest, *rival = nullptr;
    const struct bill *bill = &best->bill;
    for (size_t i = 0; i < cost->scenario_count; i++) {
        const struct cost_scenario *other = &cost->scenarios[i];
        if (other->ttl_us != best->ttl_us && (!rival || other->bill.total < rival->bill.total))
            rival = other;
    }
    if (bill->saved <= 0) {
        buf_printf(out, "Leave caching off for this traffic: reads do not repay the writes.\n");
    } else {
        buf_printf(out, "Cache for %s", duration(best->ttl_us).text);
        if (best->prefix_tokens_min)
            buf_printf(out, ", from %" PRId64 " tokens up", best->prefix_tokens_min);
        buf_printf(out, ": that saves %s, %.0f%% of the bill.\n", dollars(bill->saved).text,
                   100 * bill->saved / bill->without_cache);
        if (rival && rival->bill.total > bill->total * (1 + NOTABLE_SHARE))
            buf_printf(out, "A TTL of %s costs %s more, since %s.\n", duration(rival->ttl_us).text,
                       dollars(rival->bill.total - bill->total).text,
                       rival->ttl_us < best->ttl_us ? "prefixes expire before they come back"
                                                    : "its extra hits do not repay its writes");
    }
    if (hit_rate(&cost->endless) < POOR_HIT_RATE)
        buf_printf(out, "These prompts share little, at any TTL. If they should share more, "
                        "`warmpath explain` finds what changes in a log of bodies.\n");
}

static struct bill example_bill(const struct cost *cost, const struct price *price, bool hour)
{
    uint64_t tokens = (uint64_t)cost->tokens;
    return price_bill(price, &(struct token_counts){.read = tokens * (uint64_t)cost->reads,
                                                    .write_5m = hour ? 0 : tokens,
                                                    .write_1h = hour ? tokens : 0});
}

static void print_break_even(const struct cost *cost, const struct price *price, struct str model)
{
    printf("%.*s%s%s for a million input tokens, and %s to read them from the cache.\n",
           STR_FMT(model), model.len ? ": " : "", dollars(price->input).text,
           dollars(price->read).text);
    printf("  %-4s %9s %11s %10s   %" PRId64 " tokens, written once and read %" PRId64 " time%s\n",
           "TTL", "Write", "Break-even", "Pays from", cost->tokens, cost->reads,
           cost->reads == 1 ? "" : "s");
    for (int hour = 0; hour < 2; hour++) {
        double write = hour ? price->write_1h : price->write_5m;
        double hits = price_break_even_hits(price, write);
        /* At exactly the break-even nothing is gained, however the division rounds. */
        double paying = floor(hits + 1e-9) + 1;
        struct bill bill = example_bill(cost, price, hour);
        printf("  %-4s %9s ", hour ? "1h" : "5m", dollars(write).text);
        if (isinf(hits))
            printf("%11s %10s", "never", "never");
        else
            printf("%11.2f %5.0f hit%s", hits, paying, paying == 1 ? " " : "s");
        printf("   %s against %s uncached\n", dollars(bill.total).text,
               dollars(bill.without_cache).text);
    }
}

static void print_traffic(const struct cost *cost, struct str advice)
{
    const struct cost_traffic *traffic = &cost->traffic;
    const struct token_counts *all = &cost->endless.tokens;
    printf("\n%zu requests, with %" PRIu64 " prompt tokens%s and %" PRIu64 " of output.\n",
           traffic->request_count, prompt_tokens(all),
           traffic->estimated ? " (at four bytes a token)" : "", all->output);
    if (traffic->untimed)
        printf("They have no timestamps, so they are taken to be %s apart (--interval).\n",
               duration(traffic->interval_us).text);
    printf("Uncached they cost %s. A cache that never expired would hit %.1f%%.\n\n",
           dollars(cost->endless.bill.without_cache).text, 100 * hit_rate(&cost->endless));
    printf("  %-5s %10s %8s %11s %11s %11s %11s %11s %11s\n", "TTL", "Min prefix", "Hit rate",
           "Input", "Reads", "Writes", "Output", "Bill", "Saved");
    for (size_t i = 0; i < cost->scenario_count; i++) {
        const struct cost_scenario *row = &cost->scenarios[i];
        const struct bill *bill = &row->bill;
        const double amounts[] = {bill->input,  bill->read,  bill->write,
                                  bill->output, bill->total, bill->saved};
        printf("  %-5s %10" PRId64 " %7.1f%%", duration(row->ttl_us).text, row->prefix_tokens_min,
               100 * hit_rate(row));
        for (size_t j = 0; j < COUNT(amounts); j++)
            printf(" %11s", dollars(amounts[j]).text);
        putchar('\n');
    }
    printf("\n%.*s", STR_FMT(advice));
}

static void print_text(const struct cost *cost, struct str advice)
{
    const struct price *price;
    struct str model;
    for (size_t i = 0; (price = shown_price(cost, i, &model)); i++)
        print_break_even(cost, price, model);
    if (cost->files.count)
        print_traffic(cost, advice);
}

/* ---- JSON ---- */

static json_t *break_even_json(const struct cost *cost, const struct price *price, struct str model,
                               bool hour)
{
    struct bill bill = example_bill(cost, price, hour);
    double hits = price_break_even_hits(price, hour ? price->write_1h : price->write_5m);
    /* Jansson makes no value of infinity, so that becomes null. */
    return json_pack("{s:o?, s:s, s:o?, s:f, s:f}", "model", json_stringn(model.data, model.len),
                     "ttl", hour ? "1h" : "5m", "hits", json_real(hits), "example_bill", bill.total,
                     "example_uncached", bill.without_cache);
}

static json_t *scenario_json(const struct cost_scenario *row)
{
    const struct token_counts *tokens = &row->tokens;
    const struct bill *bill = &row->bill;
    uint64_t written = tokens->write_5m + tokens->write_1h;
    return json_pack("{s:f, s:I, s:f, s:{s:I, s:I, s:I, s:I}, s:{s:f, s:f, s:f, s:f}, s:f, s:f}",
                     "ttl_seconds", (double)row->ttl_us / SECOND_US, "min_prefix",
                     (json_int_t)row->prefix_tokens_min, "hit_rate", hit_rate(row), "tokens",
                     "input", (json_int_t)tokens->input, "read", (json_int_t)tokens->read, "write",
                     (json_int_t)written, "output", (json_int_t)tokens->output, "cost", "input",
                     bill->input, "read", bill->read, "write", bill->write, "output", bill->output,
                     "bill", bill->total, "saved", bill->saved);
}

static int print_json(const struct cost *cost, struct str advice, struct error *error)
{
    json_t *break_evens = json_array(), *traffic = nullptr;
    const struct price *price;
    struct str model;
    for (size_t i = 0; (price = shown_price(cost, i, &model)); i++)
        for (int hour = 0; hour < 2; hour++)
            json_array_append_new(break_evens, break_even_json(cost, price, model, hour));
    if (cost->files.count) {
        json_t *rows = json_array();
        for (size_t i = 0; i < cost->scenario_count; i++)
            json_array_append_new(rows, scenario_json(&cost->scenarios[i]));
        traffic = json_pack("{s:I, s:f, s:f, s:o, s:s%}", "requests",
                            (json_int_t)cost->traffic.request_count, "uncached",
                            cost->endless.bill.without_cache, "hit_rate_ceiling",
                            hit_rate(&cost->endless), "scenarios", rows, "advice", advice.data,
                            str_trim(advice).len);
    }
    struct buf out = {};
    jwrite_take(&out, json_pack("{s:o, s:o*}", "break_even", break_evens, "traffic", traffic));
    int result = out.failed ? error_set(error, "out of memory") : 0;
    puts(buf_cstr(&out));
    buf_free(&out);
    return result;
}

static int run(struct cost *cost, struct error *error)
{
    if (cost->files.count > 1)
        return error_set(error, "it takes one file or folder");
    if (read_prices(cost, error) || (cost->files.count && play_file(cost, error)))
        return -1;
    struct buf advice = {};
    int result = 0;
    if (cost->files.count)
        put_advice(&advice, cost);
    if (cost->json)
        result = print_json(cost, buf_str(&advice), error);
    else
        print_text(cost, buf_str(&advice));
    buf_free(&advice);
    return result;
}

int verb_cost(int argc, char **argv)
{
    struct cost cost = {};
    const struct option_spec specs[] = {
        {"prices", OPTION_TEXT, &cost.prices_path, "FILE",
         .help = "A price table by model, in place of the prices and factors below."},
        {"model", OPTION_TEXT, &cost.model, "NAME",
         .help = "Price every request as this model of the table."},
        {"input-price", OPTION_REAL, &cost.factors.input, "DOLLARS", "3",
         "For a million tokens of input.", .max = 1000000},
        {"output-price", OPTION_REAL, &cost.factors.output, "DOLLARS", "15",
         "For a million tokens of output.", .max = 1000000},
        {"read-factor", OPTION_REAL, &cost.factors.read, "R", "0.10",
         "A cache read's price over input's.", .max = 100},
        {"write-factor", OPTION_REAL, &cost.factors.write_5m, "W", "1.25",
         "A 5-minute write's price over input's.", .max = 100},
        {"write-1h-factor", OPTION_REAL, &cost.factors.write_1h, "W", "2",
         "A 1-hour write's price over input's.", .max = 100},
        {"tokens", OPTION_INT, &cost.tokens, "N", "1000000", "The worked example's prefix.",
         .min = 1, .max = INT32_MAX},
        {"reads", OPTION_INT, &cost.reads, "N", "10", "How often the example reads it.",
         .max = INT32_MAX},
        {"ttl", OPTION_LIST, &cost.ttls, "DURATION,...",
         .help = "TTLs to try, " TTLS " unless given. Over 5m, writes have the 1-hour price."},
        {"min-prefix", OPTION_LIST, &cost.minimums, "TOKENS,...",
         .help = "Shortest cached prefixes to try, " MINIMUMS " unless given."},
        {"interval", OPTION_DURATION, &cost.traffic.interval_us, "DURATION", "10s",
         .help = "Between the requests of a log without timestamps."},
        {"json", OPTION_BOOL, &cost.json, .help = "Print JSON."},
    };
    struct options options = {
        .usage = "warmpath cost [TRACE-OR-LOG] [options]",
        .summary =
            "Says how many hits repay a cache write. Given a trace or a JSONL log of request\n"
            "bodies, also gives the hit rate and bill at each TTL and minimum prefix length.",
        .examples = "  warmpath cost --write-factor 1.25 --read-factor 0.10\n"
                    "  warmpath cost requests.jsonl --prices prices.yaml --ttl 5m,1h",
        .specs = specs,
        .count = COUNT(specs),
        .operands = &cost.files,
    };
    options_parse_or_exit(&options, argc, argv);

    struct error error;
    int result = run(&cost, &error);
    if (result)
        fprintf(stderr, "warmpath cost: %s\n", error.message);
    cost_traffic_free(&cost.traffic);
    prices_free(cost.table);
    options_free(&options);
    return result ? 1 : 0;
}
