/* A report as one page that loads nothing and runs no script. */
#pragma once

#include "bench/report/report.h"

void report_put_html(struct buf *out, const struct report *report);
