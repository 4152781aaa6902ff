#include "bench/report/report.h"

#include <stdio.h>
#include <stdlib.h>

void report_free(struct report *report)
{
    for (size_t i = 0; i < report->section_count; i++) {
        comparison_free(&report->sections[i].comparison);
        free(report->sections[i].live);
    }
    report->section_count = 0;
}

static void put_fleet(struct buf *out, const struct fleet *fleet, double speed)
{
    buf_printf(out, "Modelled, not measured: %u workers, each an 8B model on an H100",
               fleet->workers);
    if (speed != 1)
        buf_printf(out, " at %g times its speed", speed);
    buf_printf(out, ", with %u tokens of KV cache", fleet->kv_cache_tokens);
    if (fleet->host_cache_tokens)
        buf_printf(out, " and %u in host memory", fleet->host_cache_tokens);
    buf_printf(out, ", %s eviction, first come first served.\n",
               engine_eviction_names[fleet->eviction]);
    buf_printf(out, "Warmpath has %u router%s and sees %s. The peers know every cache exactly.\n",
               fleet->routers, fleet->routers == 1 ? "" : "s",
               fleet->events ? "cache events" : "only replies and metrics");
}

void report_put_origin(struct buf *out, const struct report *report)
{
    if (!report->live) {
        put_fleet(out, &report->fleet, report->speed);
        return;
    }
    buf_printf(out,
               "Measured over HTTP, from each request's scheduled send, with prompts and "
               "answers of up to %u tokens",
               report->live->context_tokens);
    if (report->speed != 1)
        buf_printf(out, ", and arrivals and goals at %g times their speed", report->speed);
    buf_printf(out, ".\n");
    for (size_t i = 0; i < report->live->endpoint_count; i++) {
        const struct endpoint *endpoint = report->live->endpoints[i];
        buf_printf(out, "%s is the model \"%s\" at %s.\n", endpoint->name, endpoint->model,
                   endpoint->address);
    }
}

void report_put_load(struct buf *out, const struct section *section)
{
    const struct comparison *comparison = &section->comparison;
    buf_printf(out, comparison->closed_loop ? "%.0f conversations at once" : "Load %.2f",
               comparison->pace.load);
    buf_printf(out, ", %zu requests", comparison->rows[0].summary.requests);
}

static void put_run_caveats(struct buf *out, const char *name, double load,
                            const struct play_notes *notes)
{
    if (!notes->kept_pace) {
        buf_printf(out, "%s, load %.3g: the benchmark could not keep pace. ", name, load);
        if (notes->starved)
            buf_printf(out, "It lacked the descriptors, ports or memory for %zu requests. ",
                       notes->starved);
        buf_printf(out,
                   "Its sends were late by %.0f ms at P99 and %.0f ms at most, which counts in "
                   "the first-token times. Give it a machine of its own, or lower the load.\n",
                   notes->late_p99_us / MILLISECOND_US, notes->late_max_us / MILLISECOND_US);
    }
    for (size_t i = 0; i < notes->cause_count; i++) {
        const struct play_failure *failure = &notes->failures[i];
        buf_printf(out, "%s, load %.3g: %zu failed: %s", name, load, failure->count,
                   failure->cause);
        buf_printf(out, *failure->detail ? " (%s)\n" : "%s\n", failure->detail);
    }
}

void report_put_caveats(struct buf *out, const struct section *section)
{
    if (section->shrunk_to < 1)
        buf_printf(out, "All lengths were shrunk to %.1f%%, so that the longest fits.\n",
                   100 * section->shrunk_to);
    for (size_t i = 0; section->live && i < section->comparison.row_count; i++) {
        const struct row *row = &section->comparison.rows[i];
        for (size_t point = 0; point < row->point_count; point++)
            put_run_caveats(out, row->name, row->points[point].load,
                            &section->live[i].runs[point].notes);
        if (!section_knows_hits(section, i))
            buf_printf(out, "%s reported no cached tokens in its usage, so its hits are unknown.\n",
                       row->name);
    }
}

void report_put_legend(struct buf *out, const struct report *report)
{
    buf_printf(out,
               "Served well: a first token within %g s, and then %g tokens a second. A failed "
               "request is not, and is left out of the times.\n"
               "Capacity: the highest load at which %.0f%% are, as a multiple of the workload's "
               "own rate or in conversations at once; with a +, no higher one was run.\n"
               "Ceiling: the hits of one endless cache. Imbalance: the most tokens that a worker "
               "computed, over the mean.\n",
               (double)GOAL_TTFT_US / SECOND_US / report->speed,
               (double)SECOND_US / GOAL_TOKEN_US * report->speed, 100 * GOAL_SHARE);
}

static void write_cell(char *cell, bool known, int decimals, double value, const char *suffix)
{
    if (known)
        snprintf(cell, REPORT_CELL_BYTES, "%.*f%s", decimals, value, suffix);
    else
        snprintf(cell, REPORT_CELL_BYTES, "-");
}

static void write_seconds(char *cell, bool known, double us)
{
    double seconds = us / SECOND_US;
    write_cell(cell, known, seconds < 10 ? 3 : seconds < 1000 ? 1 : 0, seconds, "");
}

static void write_summary(report_cells cells, const struct summary *summary, bool hits_known)
{
    const double ttfts_us[] = {summary->ttft_mean_us, summary->ttft_p50_us, summary->ttft_p95_us,
                               summary->ttft_p99_us, summary->ttft_max_us};
    bool answered = summary->failures < summary->requests;
    for (size_t i = 0; i < COUNT(ttfts_us); i++)
        write_seconds(*cells++, answered, ttfts_us[i]);
    write_cell(*cells++, answered, 1, summary->token_mean_us / MILLISECOND_US, "");
    write_seconds(*cells++, answered, summary->total_mean_us);
    write_cell(*cells++, hits_known, 1, 100 * summary->hit_rate, "");
    write_cell(*cells++, true, 1, 100 * summary->hit_ceiling, "");
    write_cell(*cells++, summary->imbalance > 0, 2, summary->imbalance, "");
    write_cell(*cells++, true, 1, 100 * summary->attainment, "");
    write_cell(*cells, false, 0, 0, "");
}

void report_write_cells(report_cells cells, const struct section *section, size_t row)
{
    const struct row *shown = &section->comparison.rows[row];
    write_summary(cells, &shown->summary, section_knows_hits(section, row));
    write_cell(cells[REPORT_CELLS - 1], shown->capacity >= 0,
               section->comparison.closed_loop ? 0 : 2, shown->capacity,
               shown->capacity_capped ? "+" : "");
}

void report_write_run_cells(report_cells cells, const struct live_run *run)
{
    write_summary(cells, &run->summary, run->notes.hits_known);
}

bool section_knows_hits(const struct section *section, size_t row)
{
    return !section->live || section->live[row].runs[0].notes.hits_known;
}

bool section_has_sweep(const struct section *section)
{
    return section->live && section->comparison.rows[0].point_count > 1;
}

void row_order_points(const struct row *row, size_t order[ROW_POINTS_MAX])
{
    for (size_t point = 0; point < row->point_count; point++) {
        size_t at = point;
        for (; at && row->points[order[at - 1]].load > row->points[point].load; at--)
            order[at] = order[at - 1];
        order[at] = point;
    }
}

struct worker_tally *report_tally_workers(const struct results *results)
{
    struct worker_tally *tallies = calloc(results->workers + 1, sizeof *tallies);
    for (size_t i = 0; tallies && i < results->count; i++) {
        const struct sample *sample = &results->samples[i];
        if (sample->failed || sample->worker == SAMPLE_NO_WORKER)
            continue;
        tallies[sample->worker].requests++;
        tallies[sample->worker].prompt_tokens += sample->prompt_tokens;
        tallies[sample->worker].cached_tokens += sample->cached_tokens;
    }
    return tallies;
}
