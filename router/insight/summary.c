#include "router/insight/summary.h"

#include <math.h>
#include <stdlib.h>

#include "proto/prometheus.h"
#include "router/insight/requests.h"

enum { TIMELINE_POINTS = 60 };

/* An account's figures, or the sum of several. */
struct row {
    const struct account *account;
    struct tally tally;
    struct bill bill;
    bool priced;
};

struct rows {
    size_t count;
    struct row rows[LEDGER_ACCOUNTS_MAX + 1];
};

struct figure {
    const char *name;
    double value;
};

enum { TOKEN_KINDS = 6, COST_KINDS = 4 };

static void list_tokens(const struct tally *tally, struct figure *out)
{
    const struct figure figures[TOKEN_KINDS] = {
        {"input", (double)tally->tokens.input},
        {"read", (double)tally->tokens.read},
        {"write_5m", (double)tally->tokens.write_5m},
        {"write_1h", (double)tally->tokens.write_1h},
        {"unreported", (double)tally->unreported_tokens},
        {"output", (double)tally->tokens.output},
    };
    memcpy(out, figures, sizeof figures);
}

static void list_costs(const struct bill *bill, struct figure *out)
{
    const struct figure figures[COST_KINDS] = {{"input", bill->input},
                                               {"read", bill->read},
                                               {"write", bill->write},
                                               {"output", bill->output}};
    memcpy(out, figures, sizeof figures);
}

/* Those with any traffic in the window. The caller frees them. Null when out of memory. */
static struct rows *read_rows(struct insight *insight, int64_t window_us, int64_t now_us)
{
    struct rows *rows = malloc(sizeof *rows);
    if (!rows)
        return nullptr;
    rows->count = 0;
    struct row row = {};
    for (size_t i = 0; (row.account = insight_account(insight, i, window_us, now_us, &row.tally));
         i++) {
        const struct price *price = prices_find(insight->prices, str_from(row.account->model));
        row.priced = price != nullptr;
        row.bill = price ? tally_bill(&row.tally, price) : (struct bill){};
        if (memcmp(&row.tally, &(struct tally){}, sizeof row.tally) != 0)
            rows->rows[rows->count++] = row;
    }
    return rows;
}

/* ---- JSON ---- */

static void add_row(struct row *sum, const struct row *row)
{
    tally_add(&sum->tally, &row->tally);
    sum->priced |= row->priced;
    sum->bill.input += row->bill.input;
    sum->bill.read += row->bill.read;
    sum->bill.write += row->bill.write;
    sum->bill.output += row->bill.output;
    sum->bill.total += row->bill.total;
    sum->bill.without_cache += row->bill.without_cache;
    sum->bill.saved += row->bill.saved;
}

static json_t *by_verdict(const uint64_t *counts, enum cache_verdict first)
{
    json_t *object = json_object();
    for (enum cache_verdict verdict = first; verdict < VERDICT_COUNT; verdict++)
        json_object_set_new(object, verdict_names[verdict],
                            json_integer((json_int_t)counts[verdict]));
    return object;
}

static json_t *describe_tally(const struct tally *tally)
{
    struct figure figures[TOKEN_KINDS];
    json_t *tokens = json_object();
    list_tokens(tally, figures);
    for (size_t i = 0; i < TOKEN_KINDS; i++)
        json_object_set_new(tokens, figures[i].name, json_integer((json_int_t)figures[i].value));
    uint64_t requests = 0;
    for (size_t i = 0; i < VERDICT_COUNT; i++)
        requests += tally->verdicts[i];
    return json_pack("{s:I,s:o,s:o,s:o,s:o}", "requests", (json_int_t)requests, "hit_rate",
                     real_or_null(tally_hit_rate(tally)), "tokens", tokens, "verdicts",
                     by_verdict(tally->verdicts, VERDICT_HIT), "lost_tokens",
                     by_verdict(tally->lost_tokens, VERDICT_FIRST_SEEN));
}

static json_t *describe_row(const struct row *row)
{
    json_t *described = describe_tally(&row->tally), *cost = json_null();
    if (row->priced) {
        struct figure figures[COST_KINDS];
        list_costs(&row->bill, figures);
        cost = json_pack("{s:f,s:f,s:f}", "total", row->bill.total, "without_cache",
                         row->bill.without_cache, "saved", row->bill.saved);
        for (size_t i = 0; i < COST_KINDS; i++)
            json_object_set_new(cost, figures[i].name, json_real(figures[i].value));
    }
    json_object_set_new(described, "cost", cost);
    return described;
}

static const char *name_in(const struct row *row, bool by_model)
{
    return by_model ? row->account->model : row->account->tenant;
}

static int compare_names(const void *a, const void *b, void *by_model)
{
    return strcmp(name_in(a, *(bool *)by_model), name_in(b, *(bool *)by_model));
}

static json_t *describe_groups(struct rows *rows, bool by_model)
{
    qsort_r(rows->rows, rows->count, sizeof *rows->rows, compare_names, &by_model);
    json_t *groups = json_object();
    for (size_t i = 0; i < rows->count;) {
        const char *name = name_in(&rows->rows[i], by_model);
        struct row sum = {};
        while (i < rows->count && !strcmp(name, name_in(&rows->rows[i], by_model)))
            add_row(&sum, &rows->rows[i++]);
        json_object_set_new(groups, name, describe_row(&sum));
    }
    return groups;
}

static json_t *describe_workers(struct insight *insight, struct fleet *fleet, int64_t window_us,
                                int64_t now_us)
{
    json_t *workers = json_object();
    FLEET_EACH (worker, fleet) {
        struct tally tally = insight_worker(insight, worker, window_us, now_us);
        json_object_set_new(workers, worker->tag, describe_tally(&tally));
    }
    return workers;
}

static json_t *describe_delays(const struct moment *moment)
{
    return json_pack("{s:o,s:o}", "p50", real_or_null(moment_first_token_seconds(moment, 0.5)),
                     "p95", real_or_null(moment_first_token_seconds(moment, 0.95)));
}

/* The oldest point first. Adds them all to `whole`. */
static json_t *describe_timeline(struct insight *insight, int64_t window_us, int64_t now_us,
                                 struct moment *whole)
{
    const int64_t moment_us = LEDGER_MOMENT_SECONDS * SECOND_US;
    int64_t moments = howmany(MIN(window_us, LEDGER_MOMENTS * moment_us), moment_us);
    int64_t step = howmany(moments, TIMELINE_POINTS), count = howmany(moments, step);
    json_t *points = json_array();
    for (int64_t i = 1 - count; i <= 0; i++) {
        struct moment moment =
            insight_moments(insight, (now_us / moment_us / step + i) * step, step);
        double rate = (double)moment.read_tokens / (double)MAX(moment.prompt_tokens, 1);
        moment_add(whole, &moment);
        json_array_append_new(points,
                              json_pack("{s:I,s:o,s:o}", "requests", (json_int_t)moment.requests,
                                        "hit_rate", real_or_null(moment.prompt_tokens ? rate : NAN),
                                        "first_token_seconds", describe_delays(&moment)));
    }
    return json_pack("{s:I,s:o}", "step_seconds", (json_int_t)step * LEDGER_MOMENT_SECONDS,
                     "points", points);
}

json_t *summary_of(struct insight *insight, struct fleet *fleet, int64_t window_us, int64_t now_us)
{
    struct rows *rows = read_rows(insight, window_us, now_us);
    if (!rows)
        return nullptr;
    struct row sum = {};
    for (size_t i = 0; i < rows->count; i++)
        add_row(&sum, &rows->rows[i]);

    struct moment whole = {};
    json_t *timeline = describe_timeline(insight, window_us, now_us, &whole);
    json_t *summary = describe_row(&sum);
    json_object_set_new(summary, "first_token_seconds", describe_delays(&whole));
    json_object_set_new(summary, "places", requests_places(insight, now_us - window_us));
    json_object_set_new(summary, "models", describe_groups(rows, true));
    json_object_set_new(summary, "tenants", describe_groups(rows, false));
    json_object_set_new(summary, "workers", describe_workers(insight, fleet, window_us, now_us));
    json_object_set_new(summary, "timeline", timeline);
    free(rows);
    return summary;
}

/* ---- Metrics ---- */

enum { FIGURES_MAX = VERDICT_COUNT };

static size_t list_by_verdict(const uint64_t *counts, enum cache_verdict first, struct figure *out)
{
    for (enum cache_verdict verdict = first; verdict < VERDICT_COUNT; verdict++)
        *out++ = (struct figure){verdict_names[verdict], (double)counts[verdict]};
    return VERDICT_COUNT - first;
}

static size_t row_tokens(const struct row *row, struct figure *out)
{
    list_tokens(&row->tally, out);
    return TOKEN_KINDS;
}

static size_t row_verdicts(const struct row *row, struct figure *out)
{
    return list_by_verdict(row->tally.verdicts, VERDICT_HIT, out);
}

static size_t row_lost_tokens(const struct row *row, struct figure *out)
{
    return list_by_verdict(row->tally.lost_tokens, VERDICT_FIRST_SEEN, out);
}

static size_t row_costs(const struct row *row, struct figure *out)
{
    list_costs(&row->bill, out);
    return row->priced ? COST_KINDS : 0;
}

static size_t row_cost_without_cache(const struct row *row, struct figure *out)
{
    *out = (struct figure){nullptr, row->bill.without_cache};
    return row->priced;
}

void summary_put_metrics(struct buf *out, struct insight *insight)
{
    static const struct {
        const char *name, *label, *help;
        size_t (*list)(const struct row *row, struct figure *out);
    } families[] = {
        {"warmpath_tokens_total", "kind", "As the engines count them; none counts twice.",
         row_tokens},
        {"warmpath_verdicts_total", "verdict", "Served requests, by why they hit or missed.",
         row_verdicts},
        {"warmpath_lost_tokens_total", "verdict", "Prompt tokens not read from a cache, by cause.",
         row_lost_tokens},
        {"warmpath_cost_total", "kind", "What the tokens cost, by --prices.", row_costs},
        {"warmpath_cost_without_cache_total", nullptr, "What they would have cost with no cache.",
         row_cost_without_cache},
    };
    struct rows *rows = read_rows(insight, LEDGER_ALL_TIME, 0);
    out->failed |= !rows;
    for (size_t i = 0; rows && i < COUNT(families); i++) {
        prometheus_family(out, families[i].name, "counter", families[i].help);
        for (const struct row *row = rows->rows; row < rows->rows + rows->count; row++) {
            struct figure figures[FIGURES_MAX];
            for (size_t j = 0, count = families[i].list(row, figures); j < count; j++)
                prometheus_sample(out, families[i].name,
                                  (const char *[]){"model", row->account->model, "tenant",
                                                   row->account->tenant, families[i].label,
                                                   figures[j].name, nullptr},
                                  figures[j].value);
        }
    }
    free(rows);
}
