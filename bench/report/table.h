/* A report as text for a terminal, printed a part at a time as the run goes on. */
#pragma once

#include <stdio.h>

#include "bench/report/report.h"

void table_print_origin(FILE *out, const struct report *report);
void table_print_section(FILE *out, const struct section *section);
void table_print_legend(FILE *out, const struct report *report);
