#include "bench/report/charts.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/quantile.h"
#include "bench/report/plot.h"

enum { CURVE_STEPS = 200, BINS_MAX = 90, BIN_SAMPLES_MIN = 16, BURSTS_SHADED_MAX = 64 };

constexpr double TTFT_SHOWN_MIN_S = 0.001;
constexpr double MIDDLE_X = (PLOT_LEFT + PLOT_RIGHT) / 2.0;

const char *const chart_names[] = {"ttft", "timeline", "capacity", "workers", nullptr};

static double ttft_s(const struct sample *sample)
{
    return (double)(sample->first_token_us - sample->due_us) / SECOND_US;
}

static void put_absence(struct plot *plot, const char *why)
{
    plot_text(plot, PLOT_WIDTH / 2.0, (PLOT_TOP + PLOT_BOTTOM) / 2.0, "middle", PLOT_FAINT, why);
}

/* ---- The distribution of first-token times ---- */

/* Failed requests count in the whole, so a curve with failures stays below 100%. */
static void put_distribution(struct plot *plot, const struct results *results)
{
    double *ttfts_s = calloc(results->count + 1, sizeof *ttfts_s);
    size_t count = 0;
    plot->out->failed |= !ttfts_s;
    for (size_t i = 0; ttfts_s && i < results->count; i++)
        if (!results->samples[i].failed)
            ttfts_s[count++] = ttft_s(&results->samples[i]);
    quantile_sort(ttfts_s, count);
    for (int step = 0; count && step <= CURVE_STEPS; step++) {
        double share = (double)step / CURVE_STEPS;
        plot_series_point(plot, quantile_of(ttfts_s, count, share),
                          100 * share * (double)count / (double)results->count, false);
    }
    free(ttfts_s);
}

static void draw_ttft(struct plot *plot, const struct section *section)
{
    const struct comparison *comparison = &section->comparison;
    double goal_s = (double)GOAL_TTFT_US / SECOND_US / comparison->pace.speed;
    plot->x = (struct axis){"first token, s", goal_s, goal_s, true};
    plot->y = (struct axis){"requests that had it by then, %", 0, 100, false};
    for (size_t i = 0; i < comparison->row_count; i++) {
        const struct summary *summary = &comparison->rows[i].summary;
        plot->x.low = MIN(plot->x.low, MAX(summary->ttft_p50_us / SECOND_US / 4, TTFT_SHOWN_MIN_S));
        plot->x.high = MAX(plot->x.high, summary->ttft_max_us / SECOND_US);
    }
    plot_axes(plot);
    buf_printf(plot->out, "<path d='M%.1f %dV%d' stroke='#1f2328' stroke-dasharray='1 3'/>",
               plot_x(plot, goal_s), PLOT_TOP, PLOT_BOTTOM);
    plot_text(plot, plot_x(plot, goal_s) + 4, PLOT_BOTTOM - 6, "start", PLOT_FAINT, "goal");
    for (size_t i = comparison->row_count; i--;) {
        plot_series_begin(plot, i, comparison->rows[i].name);
        put_distribution(plot, &comparison->rows[i].results);
        plot_series_end(plot);
    }
}

/* ---- First-token times through the run ---- */

struct bin {
    double total_s;
    size_t count;
};

static double mean_s(const struct bin *bin)
{
    return bin->total_s / (double)MAX(bin->count, 1);
}

static void shade_bursts(struct plot *plot, double speed, double end_s)
{
    double period_s = BURST_PERIOD_S / speed;
    for (int i = 0; end_s <= BURSTS_SHADED_MAX * period_s && i < BURSTS_SHADED_MAX; i++) {
        double start_s = i * period_s + BURST_START_S / speed;
        if (start_s >= end_s)
            return;
        double left = plot_x(plot, start_s), right = plot_x(plot, start_s + BURST_LENGTH_S / speed);
        buf_printf(plot->out, "<path d='M%.1f %dH%.1fV%dH%.1fz' fill='#f5a623' opacity='.16'/>",
                   left, PLOT_TOP, right, PLOT_BOTTOM, left);
        if (!i)
            plot_text(plot, (left + right) / 2, PLOT_TOP - 4, "middle", "#9a6700", "burst");
    }
}

static void draw_timeline(struct plot *plot, const struct section *section)
{
    const struct comparison *comparison = &section->comparison;
    int64_t end_us = 1;
    for (size_t i = 0; i < comparison->row_count; i++)
        for (size_t at = 0; at < comparison->rows[i].results.count; at++)
            end_us = MAX(end_us, comparison->rows[i].results.samples[at].due_us + 1);
    size_t bin_count = MIN(comparison->rows[0].results.count / BIN_SAMPLES_MIN + 2, BINS_MAX);
    double end_s = (double)end_us / SECOND_US;

    struct bin bins[RULE_COUNT][BINS_MAX] = {};
    plot->x = (struct axis){"when the request was due, s", 0, end_s, false};
    plot->y = (struct axis){"mean first token, s", 0, 0, false};
    for (size_t i = 0; i < comparison->row_count; i++) {
        const struct results *results = &comparison->rows[i].results;
        for (size_t at = 0; at < results->count; at++) {
            const struct sample *sample = &results->samples[at];
            double share = (double)sample->due_us / (double)end_us;
            struct bin *bin = &bins[i][MIN((size_t)(share * (double)bin_count), bin_count - 1)];
            bin->total_s += sample->failed ? 0 : ttft_s(sample);
            bin->count += !sample->failed;
        }
        for (size_t bin = 0; bin < bin_count; bin++)
            plot->y.high = MAX(plot->y.high, mean_s(&bins[i][bin]));
    }
    plot_axes(plot);
    if (section->bursts)
        shade_bursts(plot, comparison->pace.speed, end_s);
    for (size_t i = comparison->row_count; i--;) {
        plot_series_begin(plot, i, comparison->rows[i].name);
        for (size_t bin = 0; bin < bin_count; bin++)
            if (bins[i][bin].count)
                plot_series_point(plot, ((double)bin + 0.5) * end_s / (double)bin_count,
                                  mean_s(&bins[i][bin]), false);
        plot_series_end(plot);
    }
}

/* ---- Load against attainment ---- */

static void draw_capacity(struct plot *plot, const struct section *section)
{
    const struct comparison *comparison = &section->comparison;
    plot->x = (struct axis){comparison->closed_loop ? "conversations at once"
                                                    : "load, times the workload's own rate",
                            0, comparison->pace.load, false};
    plot->y = (struct axis){"requests served well, %", 80, 100, false};
    struct row rows[RULE_COUNT];
    for (size_t i = 0; i < comparison->row_count; i++) {
        struct row *row = memcpy(&rows[i], &comparison->rows[i], sizeof *row);
        /* A live row has its own run among its points already. */
        if (!section->live && row->point_count < ROW_POINTS_MAX) {
            row->points[row->point_count].load = comparison->pace.load;
            row->points[row->point_count++].attainment = row->summary.attainment;
        }
        for (size_t point = 0; point < row->point_count; point++) {
            plot->x.high = MAX(plot->x.high, row->points[point].load);
            plot->y.low = MIN(plot->y.low, 100 * row->points[point].attainment);
        }
    }
    plot_axes(plot);
    plot_goal(plot, 100 * GOAL_SHARE,
              comparison->rows[0].capacity < 0 ? "goal; only one load was run" : "capacity");
    for (size_t i = comparison->row_count; i--;) {
        size_t order[ROW_POINTS_MAX];
        row_order_points(&rows[i], order);
        plot_series_begin(plot, i, rows[i].name);
        for (size_t at = 0; at < rows[i].point_count; at++)
            plot_series_point(plot, rows[i].points[order[at]].load,
                              100 * rows[i].points[order[at]].attainment, true);
        plot_series_end(plot);
    }
}

/* ---- Hits by worker ---- */

static void put_worker_cells(struct plot *plot, const struct results *results, uint32_t columns,
                             double top, double height)
{
    enum { LEFT = 16, FIGURE_WIDTH_MIN = 24 };
    struct worker_tally *tallies = report_tally_workers(results);
    double width = (PLOT_RIGHT + 28.0 - LEFT) / columns;
    plot->out->failed |= !tallies;
    for (uint32_t i = 0; tallies && i < results->workers; i++) {
        double rate = tallies[i].cached_tokens / MAX(tallies[i].prompt_tokens, 1);
        double left = LEFT + i * width;
        buf_printf(plot->out,
                   "<rect x='%.1f' y='%.1f' width='%.2f' height='%.1f' rx='2' fill='#0b5fd0' "
                   "fill-opacity='%.2f'><title>%.1f%% in %zu requests</title></rect>",
                   left, top, width - MIN(2, width / 8), height - 2, 0.04 + 0.96 * rate, 100 * rate,
                   tallies[i].requests);
        char figure[16];
        snprintf(figure, sizeof figure, "%.0f", 100 * rate);
        if (width >= FIGURE_WIDTH_MIN)
            plot_text(plot, left + width / 2 - 1, top + height / 2 + 3, "middle",
                      rate > 0.65 ? "#fff" : "#1f2328", tallies[i].requests ? figure : "-");
    }
    free(tallies);
}

static void draw_workers(struct plot *plot, const struct section *section)
{
    enum { ROW_HEIGHT_MAX = 48 };
    const struct comparison *comparison = &section->comparison;
    uint32_t columns = 0;
    for (size_t i = 0; i < comparison->row_count; i++)
        columns = MAX(columns, comparison->rows[i].results.workers);
    if (!columns) {
        put_absence(plot, "No reply named its worker in x-warmpath-worker.");
        return;
    }
    double height =
        MIN((PLOT_BOTTOM + 16.0 - PLOT_TOP) / (double)comparison->row_count, ROW_HEIGHT_MAX);
    double top = PLOT_TOP;
    for (size_t i = 0; i < comparison->row_count; i++, top += height) {
        const struct row *row = &comparison->rows[i];
        plot_name(plot, top + height / 2 - 1, row->name, !i);
        if (row->results.workers && section_knows_hits(section, i))
            put_worker_cells(plot, &row->results, columns, top, height);
        else
            plot_text(plot, MIDDLE_X, top + height / 2 + 3, "middle", PLOT_FAINT, "not reported");
    }
    plot_text(plot, MIDDLE_X, top + 18, "middle", PLOT_FAINT,
              "one cell a worker: % of its prompt tokens that were cached");
}

void chart_put(struct buf *out, const struct section *section, enum chart chart)
{
    static const struct {
        const char *title;
        void (*draw)(struct plot *plot, const struct section *section);
    } charts[CHART_COUNT] = {
        {"Time to first token", draw_ttft},
        {"Time to first token through the run", draw_timeline},
        {"Requests served well as the load rises", draw_capacity},
        {"Cache hits on each worker", draw_workers},
    };
    enum { NAME_BYTES_MAX = 32 };
    const char *file = strrchr(section->name, '/');
    struct str name = str_from(file && file[1] ? file + 1 : section->name);
    struct buf subtitle = {};
    if (section->live)
        buf_printf(&subtitle, "Measured");
    else
        buf_printf(&subtitle, "Modelled, %u H100 workers", section->comparison.fleet.workers);
    buf_printf(&subtitle, " · %.*s", STR_FMT(str_clip(name, NAME_BYTES_MAX)));
    if (chart != CHART_CAPACITY) {
        buf_printf(&subtitle, " · ");
        report_put_load(&subtitle, section);
    }

    struct plot plot = {.out = out};
    plot_begin(&plot, charts[chart].title, buf_cstr(&subtitle));
    charts[chart].draw(&plot, section);
    plot_end(&plot);
    out->failed |= subtitle.failed;
    buf_free(&subtitle);
}
