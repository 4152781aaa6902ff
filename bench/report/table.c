#include "bench/report/table.h"

enum { LINE_BYTES_MAX = 100, NAME_WIDTH_MIN = 12, LOAD_WIDTH = 7 };

static const int cell_widths[REPORT_CELLS] = {7, 7, 7, 7, 7, 6, 7, 5, 7, 6, 6, 8};

/* Breaks long lines at spaces, and empties `text`. */
static void print_wrapped(FILE *out, struct buf *text)
{
    for (struct str rest = buf_str(text); rest.len;) {
        struct str line = str_cut(&rest, '\n');
        for (const char *space;
             line.len > LINE_BYTES_MAX && (space = memrchr(line.data, ' ', LINE_BYTES_MAX));) {
            fprintf(out, "%.*s\n", (int)(space - line.data), line.data);
            line = str_skip(line, (size_t)(space - line.data) + 1);
        }
        fprintf(out, "%.*s\n", STR_FMT(line));
    }
    buf_free(text);
    fflush(out);
}

void table_print_origin(FILE *out, const struct report *report)
{
    struct buf text = {};
    report_put_origin(&text, report);
    print_wrapped(out, &text);
}

static void print_cells(FILE *out, report_cells cells, const struct summary *summary)
{
    for (size_t i = 0; i < REPORT_CELLS; i++)
        fprintf(out, " %*s", cell_widths[i], cells[i]);
    if (summary->failures)
        fprintf(out, "  %zu failed", summary->failures);
    fputc('\n', out);
}

static void print_sweep(FILE *out, const struct row *row, const struct live_row *live, int width)
{
    size_t order[ROW_POINTS_MAX];
    row_order_points(row, order);
    for (size_t at = 0; at < row->point_count; at++) {
        report_cells cells;
        report_write_run_cells(cells, &live->runs[order[at]]);
        fprintf(out, "  load %-*.3g", width - LOAD_WIDTH, row->points[order[at]].load);
        print_cells(out, cells, &live->runs[order[at]].summary);
    }
}

void table_print_section(FILE *out, const struct section *section)
{
    const struct comparison *comparison = &section->comparison;
    struct buf text = {};
    fprintf(out, "\n%s: %s\n", section->name, comparison->description);
    report_put_load(&text, section);
    print_wrapped(out, &text);

    int width = NAME_WIDTH_MIN;
    for (size_t i = 0; i < comparison->row_count; i++)
        width = MAX(width, (int)strlen(comparison->rows[i].name));
    fprintf(
        out,
        "%*s ---------- first token, s -------------  token   total  hits ceiling  imba- served\n"
        "%-*s    mean     P50     P95     P99 longest     ms       s     %%       %%  lance "
        "well %% capacity\n",
        width, "", width, section->live ? "endpoint" : "rule");
    for (size_t i = 0; i < comparison->row_count; i++) {
        const struct row *row = &comparison->rows[i];
        report_cells cells;
        report_write_cells(cells, section, i);
        fprintf(out, "%-*s", width, row->name);
        print_cells(out, cells, &row->summary);
        if (section_has_sweep(section))
            print_sweep(out, row, &section->live[i], width);
    }
    report_put_caveats(&text, section);
    print_wrapped(out, &text);
}

void table_print_legend(FILE *out, const struct report *report)
{
    struct buf text = {};
    fputc('\n', out);
    report_put_legend(&text, report);
    print_wrapped(out, &text);
}
