/* warmpath status: a router's /workers as a table. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/jwrite.h"
#include "router/cli/admin_page.h"
#include "router/cli/verbs.h"

enum { MODELS_SHOWN = 3 };

static double figure(const struct jvalue *object, const char *name)
{
    return jvalue_number(jvalue_get(object, name), NAN);
}

static void put_count(struct buf *out, double count)
{
    if (isnan(count))
        buf_put(out, STR("-"));
    else if (count < 1e3)
        buf_printf(out, "%.0f", count);
    else if (count < 9.95e3)
        buf_printf(out, "%.1fk", count / 1e3);
    else if (count < 999.5e3)
        buf_printf(out, "%.0fk", count / 1e3);
    else
        buf_printf(out, "%.1fM", count / 1e6);
}

static void put_share(struct buf *out, double share)
{
    if (isfinite(share))
        buf_printf(out, "%.0f%%", 100 * share);
    else
        buf_put(out, STR("-"));
}

/* ---- Cells: each takes a worker, and the name of the member that its column shows ---- */

static void cell_text(struct buf *out, const struct jvalue *worker, const char *member)
{
    admin_page_put_text(out, jvalue_get(worker, member));
}

static void cell_address(struct buf *out, const struct jvalue *worker, const char *member)
{
    cell_text(out, worker, member);
    if (jvalue_get(worker, "rank"))
        buf_printf(out, " rank %.0f", figure(worker, "rank"));
}

static void cell_engine(struct buf *out, const struct jvalue *worker, const char *member)
{
    const struct jvalue *engine = jvalue_get(worker, member);
    if (jvalue_get(engine, "name"))
        cell_text(out, engine, "name");
    else
        buf_put(out, STR("-"));
    if (jvalue_get(engine, "version")) {
        buf_put(out, STR(" "));
        cell_text(out, engine, "version");
    }
}

static void cell_count(struct buf *out, const struct jvalue *worker, const char *member)
{
    put_count(out, figure(worker, member));
}

static void cell_cache(struct buf *out, const struct jvalue *worker, const char *member)
{
    put_count(out, figure(worker, member));
    buf_put(out, STR("/"));
    put_count(out, figure(worker, "kv_capacity_tokens") +
                       fmax(figure(worker, "host_capacity_tokens"), 0));
}

static void cell_hits(struct buf *out, const struct jvalue *worker, const char *member)
{
    put_share(out, figure(worker, member) / figure(worker, "prompt_tokens"));
}

static void cell_models(struct buf *out, const struct jvalue *worker, const char *member)
{
    size_t count = 0;
    JVALUE_EACH (model, jvalue_get(worker, member)) {
        if (count++ < MODELS_SHOWN) {
            buf_put(out, count > 1 ? STR(", ") : STR(""));
            admin_page_put_text(out, model);
        }
    }
    if (count > MODELS_SHOWN)
        buf_printf(out, " and %zu more", count - MODELS_SHOWN);
    buf_put(out, count ? STR("") : STR("-"));
}

static const struct column {
    const char *title, *member;
    void (*put)(struct buf *out, const struct jvalue *worker, const char *member);
    bool is_figure;
} columns[] = {
    {"ID", "id", cell_text, false},
    {"ADDRESS", "url", cell_address, false},
    {"STATE", "state", cell_text, false},
    {"ENGINE", "engine", cell_engine, false},
    {"ACTIVE", "in_flight", cell_count, true},
    {"QUEUED", "waiting", cell_count, true},
    {"CACHE", "indexed_tokens", cell_cache, true},
    {"CALLS", "requests", cell_count, true},
    {"HITS", "cached_tokens", cell_hits, true},
    {"MODELS", "models", cell_models, false},
};

/* Widens `widths` to fit, and prints if asked. A null worker is the row of titles. */
static void lay_row(const struct jvalue *worker, int widths[COUNT(columns)], bool prints)
{
    struct buf cell = {};
    for (size_t i = 0; i < COUNT(columns); i++) {
        const struct column *column = &columns[i];
        buf_clear(&cell);
        if (worker)
            column->put(&cell, worker, column->member);
        else
            buf_put(&cell, str_from(column->title));
        widths[i] = MAX(widths[i], (int)cell.len);
        if (prints && i + 1 == COUNT(columns))
            puts(buf_cstr(&cell));
        else if (prints)
            printf("%*s  ", column->is_figure ? widths[i] : -widths[i], buf_cstr(&cell));
    }
    buf_free(&cell);
}

static void print_summary(const struct jvalue *root)
{
    double count = 0, up = 0, cached = 0, prompt = 0;
    JVALUE_EACH (worker, jvalue_get(root, "workers")) {
        count++;
        up += str_is(jvalue_text(jvalue_get(worker, "state")), "up");
        cached += figure(worker, "cached_tokens");
        prompt += figure(worker, "prompt_tokens");
    }
    struct buf line = {};
    buf_printf(&line, "Workers up: %.0f of %.0f   Held calls: %.0f   Hit rate: ", up, count,
               figure(root, "held"));
    put_share(&line, cached / prompt);
    buf_put(&line, STR("   Policy: "));
    cell_text(&line, root, "policy");
    buf_put(&line, STR("   Redis: "));
    cell_text(&line, root, "redis");
    puts(buf_cstr(&line));
    buf_free(&line);
}

static void print_table(const struct jvalue *workers)
{
    int widths[COUNT(columns)] = {};
    puts("");
    for (int prints = 0; prints < 2; prints++) {
        lay_row(nullptr, widths, prints);
        JVALUE_EACH (worker, workers)
            lay_row(worker, widths, prints);
    }

    struct buf problems = {};
    JVALUE_EACH (worker, workers) {
        if (jvalue_get(worker, "problem") && !(figure(worker, "rank") > 0)) {
            buf_put(&problems, STR("\n"));
            cell_text(&problems, worker, "url");
            buf_put(&problems, STR(": "));
            cell_text(&problems, worker, "problem");
        }
    }
    if (problems.len)
        puts(buf_cstr(&problems));
    buf_free(&problems);
}

/* In ASCII, since JSON would leave a terminal's eight-bit controls as they are. */
static int print_json(const struct admin_page *page, struct error *error)
{
    json_error_t failure;
    json_t *json = json_loadb(page->text.data, page->text.len, JSON_ALLOW_NUL, &failure);
    if (!json)
        return error_set(error, "the router's answer is not JSON, at byte %d", failure.position);
    json_dumpf(json, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
    puts("");
    json_decref(json);
    return 0;
}

int verb_status(int argc, char **argv)
{
    struct admin_page page = {};
    bool as_json = false;
    const struct option_spec specs[] = {
        ADMIN_PAGE_OPTIONS(page),
        {"json", OPTION_BOOL, &as_json, .help = "Print all that the router knows, as JSON."},
    };
    struct options options = {
        .usage = "warmpath status [options]",
        .summary =
            "Shows a router's workers. ACTIVE is this router's calls on one, QUEUED those that\n"
            "wait in its engine, CACHE the tokens that it holds and can hold, and HITS the\n"
            "share of prompt tokens that came from its cache. A dash is an unknown figure.",
        .examples = "  warmpath status\n"
                    "  warmpath status --admin router:9090 --admin-token-file token --json",
        .specs = specs,
        .shares_variables = true,
        .count = COUNT(specs),
    };
    options_parse_or_exit(&options, argc, argv);

    struct error error;
    int result = admin_page_get(&page, "/workers", &error);
    if (!result && as_json) {
        result = print_json(&page, &error);
    } else if (!result) {
        print_summary(page.root);
        if (jvalue_first(jvalue_get(page.root, "workers")))
            print_table(jvalue_get(page.root, "workers"));
    }
    if (result)
        fprintf(stderr, "warmpath status: %s\n", error.message);
    admin_page_free(&page);
    options_free(&options);
    return result ? EXIT_FAILURE : EXIT_SUCCESS;
}
