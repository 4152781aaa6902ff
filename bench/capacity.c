#include "bench/capacity.h"

#include <math.h>

constexpr double BRACKET_FACTOR = 1.5;
constexpr double LOWEST_SHARE = 1.0 / 64;

struct bound {
    double load, margin; /* `load` is 0 until one is found */
};

/* Where the margin would cross zero if it were a straight line. */
static double crossing(struct bound pass, struct bound miss)
{
    return pass.load + (miss.load - pass.load) * pass.margin / (pass.margin - miss.margin);
}

static double next_load(const struct capacity_search *search, struct bound pass, struct bound miss)
{
    double load = !miss.load   ? MIN(pass.load * BRACKET_FACTOR, search->load_max)
                  : !pass.load ? miss.load / BRACKET_FACTOR
                               : sqrt(pass.load * miss.load);
    return !search->whole ? load : miss.load ? floor(load) : ceil(load);
}

int capacity_find(const struct capacity_search *search, double *load)
{
    struct bound pass = {}, miss = {};
    double next = MIN(search->first_load, search->load_max), lowest = next * LOWEST_SHARE;
    next = search->whole ? ceil(next) : next;
    while (next > pass.load && next >= lowest &&
           !(miss.load && miss.load <= pass.load * (1 + search->precision))) {
        double margin;
        if (search->probe(search->context, next, &margin))
            return -1;
        *(margin >= 0 ? &pass : &miss) = (struct bound){next, margin};
        next = next_load(search, pass, miss);
    }
    *load = pass.load && miss.load ? crossing(pass, miss) : pass.load;
    *load = search->whole ? floor(*load) : *load;
    return 0;
}
