#include "bench/report/html.h"

#include <math.h>
#include <stdlib.h>

#include "bench/report/charts.h"
#include "bench/report/plot.h"

static const char head[] =
    "<!doctype html>\n<html lang='en'><meta charset='utf-8'>\n"
    "<meta name='viewport' content='width=device-width,initial-scale=1'>\n"
    "<title>Warmpath benchmark</title><link rel='icon' href='data:,'>\n<style>\n"
    "body{font:15px/1.5 system-ui,Helvetica,Arial,sans-serif;color:#1f2328;background:#f4f6f8;"
    "max-width:1340px;margin:0 auto;padding:12px 20px 48px}\n"
    "h1{font-size:26px;margin:20px 0 8px}h2{font-size:20px;margin:36px 0 "
    "0;overflow-wrap:anywhere}\n"
    "p{margin:4px 0;color:#424a53;overflow-wrap:anywhere}nav a{margin-right:16px;color:#0b5fd0}\n"
    ".tag{font-size:13px;vertical-align:middle;padding:3px 10px;border-radius:12px;"
    "margin-left:10px}\n"
    ".modelled{background:#fff1c2;color:#7a5200}.measured{background:#d3f5dd;color:#116329}\n"
    ".caveat{background:#fff8e1;border-left:3px solid #d4a72c;padding:6px 12px}\n"
    ".figures,svg{background:#fff;border:1px solid #d8dee4;border-radius:8px;"
    "box-sizing:border-box}\n"
    ".figures{overflow-x:auto;margin:12px 0}\n"
    "table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums}\n"
    "th,td{padding:4px 12px;text-align:right;white-space:nowrap}\n"
    "thead th{font-size:13px;font-weight:500;color:#59636e;vertical-align:bottom}\n"
    "th[colspan]{text-align:center;border-bottom:1px solid #d8dee4}\n"
    "th.name,tbody th{text-align:left;font-weight:500}tbody tr{border-top:1px solid #eaeef2}\n"
    "tbody tr:hover{background:#f6f8fa}td.best{font-weight:700;color:#0b5fd0}\n"
    "td.failed{color:#cf222e;font-weight:700}\n"
    ".charts{display:grid;gap:12px;margin-top:12px;"
    "grid-template-columns:repeat(auto-fit,minmax(min(500px,100%),1fr))}\n"
    "svg{width:100%;height:auto}svg:has(.series:hover) .series:not(:hover){opacity:.15}\n"
    "footer{margin-top:32px;font-size:13px}\n"
    "</style>\n";

static const char columns[] =
    "<th colspan='5'>First token, s<th rowspan='2'>Token,<br>ms<th rowspan='2'>Total,<br>s"
    "<th rowspan='2'>Hits,<br>%<th rowspan='2'>Ceiling,<br>%<th rowspan='2'>Imbalance"
    "<th rowspan='2'>Served<br>well, %<th rowspan='2'>Capacity<th rowspan='2'>Failed"
    "<tr><th>mean<th>P50<th>P95<th>P99<th>longest<tbody>\n";

/* For each cell: 1 if more is better, -1 if less is, 0 if it is the workload's. */
static const int better[REPORT_CELLS] = {-1, -1, -1, -1, -1, -1, -1, 1, 0, -1, 1, 1};

/* Takes each line of `text`, and empties it. */
static void put_paragraphs(struct buf *out, const char *opening, struct buf *text)
{
    for (struct str rest = buf_str(text); rest.len;) {
        buf_printf(out, "%s", opening);
        markup_put_text(out, str_cut(&rest, '\n'));
        buf_printf(out, "</p>\n");
    }
    out->failed |= text->failed;
    buf_free(text);
}

/* By the figure as shown, so that what looks like a tie is one. */
static double merit(report_cells cells, size_t column)
{
    return *cells[column] == '-' ? -INFINITY : better[column] * strtod(cells[column], nullptr);
}

static bool is_best(report_cells *rows, size_t count, size_t row, size_t column)
{
    bool beats_one = false;
    for (size_t other = 0; other < count; other++) {
        double theirs = merit(rows[other], column), own = merit(rows[row], column);
        if (theirs > own)
            return false;
        beats_one |= theirs < own && isfinite(theirs);
    }
    return beats_one;
}

static void begin_row(struct buf *out, const char *name)
{
    buf_printf(out, "<tr><th>");
    markup_put_text(out, str_from(name));
}

static void end_row(struct buf *out, const struct summary *summary)
{
    buf_printf(out, "<td%s>%zu\n", summary->failures ? " class='failed'" : "", summary->failures);
}

static void put_table(struct buf *out, const struct section *section)
{
    const struct comparison *comparison = &section->comparison;
    report_cells rows[RULE_COUNT];
    for (size_t i = 0; i < comparison->row_count; i++)
        report_write_cells(rows[i], section, i);
    buf_printf(out, "<div class='figures'><table><thead><tr><th class='name' rowspan='2'>%s%s",
               section->live ? "Endpoint" : "Rule (modelled)", columns);
    for (size_t i = 0; i < comparison->row_count; i++) {
        begin_row(out, comparison->rows[i].name);
        for (size_t column = 0; column < REPORT_CELLS; column++)
            buf_printf(out, "<td%s>%s",
                       is_best(rows, comparison->row_count, i, column) ? " class='best'" : "",
                       rows[i][column]);
        end_row(out, &comparison->rows[i].summary);
    }
    buf_printf(out, "</table></div>\n");
}

static void put_sweep(struct buf *out, const struct section *section)
{
    buf_printf(out, "<div class='figures'><table><thead><tr><th class='name' rowspan='2'>Sweep%s",
               columns);
    for (size_t i = 0; i < section->comparison.row_count; i++) {
        const struct row *row = &section->comparison.rows[i];
        size_t order[ROW_POINTS_MAX];
        row_order_points(row, order);
        for (size_t at = 0; at < row->point_count; at++) {
            const struct live_run *run = &section->live[i].runs[order[at]];
            report_cells cells;
            report_write_run_cells(cells, run);
            begin_row(out, row->name);
            buf_printf(out, ", load %.3g", row->points[order[at]].load);
            for (size_t column = 0; column < REPORT_CELLS; column++)
                buf_printf(out, "<td>%s", cells[column]);
            end_row(out, &run->summary);
        }
    }
    buf_printf(out, "</table></div>\n");
}

static void put_section(struct buf *out, const struct section *section, size_t number)
{
    struct buf text = {};
    buf_printf(out, "<section id='workload-%zu'><h2>", number);
    markup_put_text(out, str_from(section->name));
    buf_printf(out, "</h2>\n");
    report_put_load(&text, section);
    buf_printf(&text, ": %s.", section->comparison.description);
    put_paragraphs(out, "<p>", &text);
    put_table(out, section);
    report_put_caveats(&text, section);
    put_paragraphs(out, "<p class='caveat'>", &text);

    buf_printf(out, "<div class='charts'>\n");
    for (enum chart chart = 0; chart < CHART_COUNT; chart++)
        chart_put(out, section, chart);
    buf_printf(out, "</div>\n");
    if (section_has_sweep(section))
        put_sweep(out, section);
    buf_printf(out, "</section>\n");
}

void report_put_html(struct buf *out, const struct report *report)
{
    const char *origin = report->live ? "measured" : "modelled";
    struct buf text = {};
    buf_printf(out, "%s<h1>Warmpath benchmark<span class='tag %s'>%s</span></h1>\n", head, origin,
               origin);
    report_put_origin(&text, report);
    put_paragraphs(out, "<p>", &text);

    buf_printf(out, "<nav>");
    for (size_t i = 0; report->section_count > 1 && i < report->section_count; i++) {
        buf_printf(out, "<a href='#workload-%zu'>", i);
        markup_put_text(out, str_from(report->sections[i].name));
        buf_printf(out, "</a> ");
    }
    buf_printf(out, "</nav>\n");
    for (size_t i = 0; i < report->section_count; i++)
        put_section(out, &report->sections[i], i);

    buf_printf(out, "<footer>");
    report_put_legend(&text, report);
    buf_printf(&text, "The best figure of each column is bold. warmpath-bench %s, seed %jd.",
               WARMPATH_VERSION, (intmax_t)report->seed);
    put_paragraphs(out, "<p>", &text);
    buf_printf(out, "</footer></html>\n");
}
