/* What a run of `burst` or `replay` found, and the sentences that every form of it shares. */
#pragma once

#include "bench/live/live.h"

enum { REPORT_SECTIONS_MAX = 16, REPORT_NAME_BYTES = 256 };

/* One workload. */
struct section {
    char name[REPORT_NAME_BYTES];
    struct comparison comparison;
    struct live_row *live; /* owned, one for each row; null if the figures are modelled */
    bool bursts;
    double shrunk_to; /* the factor on every length */
};

struct report {
    const struct live_plan *live; /* null if the figures are modelled */
    struct fleet fleet;           /* if they are */
    double speed;
    int64_t seed;
    struct section sections[REPORT_SECTIONS_MAX];
    size_t section_count;
};

void report_free(struct report *report);

/* Each appends plain text, a paragraph a line. */

/* Whether the figures are modelled or measured, and of what. */
void report_put_origin(struct buf *out, const struct report *report);
/* The load, and the count of requests. */
void report_put_load(struct buf *out, const struct section *section);
/* What a reader must know to trust the section: failures, a lost pace, shrunk prompts. */
void report_put_caveats(struct buf *out, const struct section *section);
/* What the columns mean. */
void report_put_legend(struct buf *out, const struct report *report);

enum { REPORT_CELLS = 12, REPORT_CELL_BYTES = 24 };
typedef char report_cells[REPORT_CELLS][REPORT_CELL_BYTES];

/* A row's figures as text, with "-" for the unknown: the first token's mean, P50, P95, P99 and
 * longest; token; total; hits; ceiling; imbalance; served well; capacity. */
void report_write_cells(report_cells cells, const struct section *section, size_t row);
/* The same for one run of a live row, without a capacity. */
void report_write_run_cells(report_cells cells, const struct live_run *run);

bool section_knows_hits(const struct section *section, size_t row);
/* Whether it is live, and more than one load was run. */
bool section_has_sweep(const struct section *section);
/* Writes the numbers of the row's points, by rising load. */
void row_order_points(const struct row *row, size_t order[ROW_POINTS_MAX]);

struct worker_tally {
    size_t requests;
    double prompt_tokens, cached_tokens;
};

/* One for each of the results' workers. The caller frees them. Null when out of memory. */
struct worker_tally *report_tally_workers(const struct results *results);
