/* Quantiles of measurements. */
#pragma once

#include "common/base.h"

void quantile_sort(double *values, size_t count);

/* By nearest rank, for a `share` in [0, 1]. 0 if there are no values. */
double quantile_of(const double *sorted, size_t count, double share);
