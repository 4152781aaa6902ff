/* A report for programs. docs/live-benchmarks.md describes its fields. */
#pragma once

#include "bench/report/report.h"

void report_put_json(struct buf *out, const struct report *report);
