/* Finds the highest load that still meets a goal, in as few runs as it can. */
#pragma once

#include "common/base.h"

/* Sets `*margin` to how far the goal is met at `load`: negative if it is missed. Returns 0 or -1.
 */
typedef int capacity_probe_fn(void *context, double load, double *margin);

struct capacity_search {
    capacity_probe_fn *probe;
    void *context;
    double first_load, load_max;
    double precision; /* it stops once a pass and a miss are within this share of each other */
    bool whole;       /* loads are whole numbers */
};

/* Sets `*load` to `load_max` if even that meets the goal, and to 0 if no load down to 1/64 of the
 * first does. Returns 0, or -1 when a probe fails. */
int capacity_find(const struct capacity_search *search, double *load);
