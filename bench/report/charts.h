/* A section's charts, each a whole SVG image that says whether it is modelled or measured. */
#pragma once

#include "bench/report/report.h"

enum chart { CHART_TTFT, CHART_TIMELINE, CHART_CAPACITY, CHART_WORKERS, CHART_COUNT };
/* Ending in null. */
extern const char *const chart_names[];

void chart_put(struct buf *out, const struct section *section, enum chart chart);
