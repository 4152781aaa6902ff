#include "bench/quantile.h"

#include <math.h>
#include <stdlib.h>

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

void quantile_sort(double *values, size_t count)
{
    if (count)
        qsort(values, count, sizeof *values, compare_doubles);
}

double quantile_of(const double *sorted, size_t count, double share)
{
    return count ? sorted[(size_t)MAX(ceil(share * (double)count), 1) - 1] : 0;
}
