/* Every rule on one workload and fleet, in virtual time: its capacity, and a run at one load. */
#pragma once

#include "bench/rules.h"
#include "bench/sim.h"

enum { ROW_POINTS_MAX = 32 };

struct row {
    const char *name;
    struct results results;
    struct summary summary;
    double capacity;      /* negative if it was not searched for */
    bool capacity_capped; /* the workload ran out first, so the truth is higher */
    /* The runs of that search, in the order made. */
    struct {
        double load, attainment;
    } points[ROW_POINTS_MAX];
    size_t point_count;
};

struct comparison {
    const char *name, *description; /* of the workload */
    bool closed_loop;
    struct fleet fleet;
    struct pace pace; /* of the rows' results */
    struct row rows[RULE_COUNT];
    size_t row_count;
};

struct compare_plan {
    /* All but its rule. If its load is 0, one is chosen by the best shipped default among the
     * rules: in bursts where its mean first token takes 2.5 s, and otherwise its capacity. */
    struct scenario scenario;
    bool rules[RULE_COUNT];
    bool capacities;  /* may be false only if the load is given */
    double precision; /* of each search */
};

/* Uses every core. Sets all but the name and description. Returns 0, or -1 with nothing to free. */
int compare_run(const struct compare_plan *plan, struct comparison *comparison,
                struct error *error);
void comparison_free(struct comparison *comparison);
