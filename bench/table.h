/* A comparison as text for a terminal. */
#pragma once

#include <stdio.h>

#include "bench/compare.h"

/* Says that the figures are modelled, and of what fleet. */
void table_print_fleet(FILE *out, const struct fleet *fleet, double speed);
void table_print(FILE *out, const struct comparison *comparison);
/* What the columns mean. */
void table_print_legend(FILE *out, double speed);
