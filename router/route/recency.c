#include "router/route/recency.h"

#include <string.h>

enum { EPOCHS_PER_CACHE = 64 };

/* About two million tokens. Too large a guess is corrected by the first misses, whereas too small a
 * one sends requests elsewhere and so hides the hits that would correct it. */
constexpr double CAPACITY_GUESS = 8e6;

/* Engines evict a prompt from its end, and some not by age at all. */
constexpr double DOUBT_FACTOR = 2.0;

static size_t slot(const struct horizon *horizon, uint32_t age)
{
    return (horizon->epoch - MIN(age, RECENCY_EPOCHS - 1)) % RECENCY_EPOCHS;
}

/* Moves the edge to the first age outside a cache of this size, and returns that. An epoch is
 * inside when its middle is. An edge seldom has far to go. */
static uint32_t move_edge(struct edge *edge, const struct recency *recency,
                          const struct horizon *horizon, double capacity)
{
    for (; edge->age > 1; edge->age--) {
        int64_t weight = recency->weights[slot(horizon, edge->age - 1)];
        if ((double)edge->newer - (double)weight / 2 <= capacity)
            break;
        edge->newer -= weight;
    }
    for (; edge->age < MIN(horizon->known_age, RECENCY_EPOCHS); edge->age++) {
        int64_t weight = recency->weights[slot(horizon, edge->age)];
        if ((double)edge->newer + (double)weight / 2 > capacity)
            return edge->age;
        edge->newer += weight;
    }
    return horizon->known_age;
}

static void place_horizon(struct recency *recency, struct horizon *horizon)
{
    struct edge *edges = recency->edges;
    double capacity = recency->capacity;
    horizon->device_age =
        move_edge(&edges[EDGE_DEVICE], recency, horizon, capacity * recency->device_share);
    horizon->cached_age = move_edge(&edges[EDGE_CACHED], recency, horizon, capacity);
    horizon->doubtful_age =
        move_edge(&edges[EDGE_DOUBTFUL], recency, horizon, capacity * DOUBT_FACTOR);
}

/* Returns the change, which stops at a weight of 0. */
static int64_t change_weight(struct recency *recency, const struct horizon *horizon, uint32_t age,
                             int64_t change)
{
    int64_t *weight = &recency->weights[slot(horizon, age)];
    change = MAX(change, -*weight);
    *weight += change;
    for (struct edge *edge = recency->edges; edge < recency->edges + EDGES; edge++)
        edge->newer += MIN(age, RECENCY_EPOCHS - 1) < edge->age ? change : 0;
    return change;
}

void recency_reset(struct recency *recency, struct horizon *horizon)
{
    memset(recency, 0, sizeof *recency);
    recency->capacity = CAPACITY_GUESS;
    recency->device_share = 1;
    for (size_t i = 0; i < EDGES; i++)
        recency->edges[i].age = 1;
    horizon->epoch++;
    horizon->known_age = 1;
    place_horizon(recency, horizon);
}

void recency_set_capacity(struct recency *recency, struct horizon *horizon, double device_weight,
                          double host_weight)
{
    double reported = device_weight + host_weight;
    /* What replies have taught about the last figure holds for this one too. */
    double trust = recency->reported > 0 ? recency->capacity / recency->reported : 1;
    recency->capacity = reported * trust;
    recency->reported = reported;
    recency->device_share = device_weight / reported;
    place_horizon(recency, horizon);
}

void recency_take(struct recency *recency, const struct horizon *horizon, uint32_t age,
                  int64_t weight)
{
    change_weight(recency, horizon, age, -weight);
    /* A prefix in constant use does not make the rest older. */
    if (age < 2)
        recency->arrived -= weight;
}

void recency_add(struct recency *recency, const struct horizon *horizon, int64_t weight)
{
    change_weight(recency, horizon, 0, weight);
    recency->arrived += weight;
}

void recency_settle(struct recency *recency, struct horizon *horizon)
{
    if (recency->arrived * EPOCHS_PER_CACHE > recency->edges[EDGE_CACHED].newer) {
        int64_t oldest = -change_weight(recency, horizon, RECENCY_EPOCHS - 1, -INT64_MAX);
        change_weight(recency, horizon, RECENCY_EPOCHS - 2, oldest);
        for (struct edge *edge = recency->edges; edge < recency->edges + EDGES; edge++)
            edge->age = MIN(edge->age + 1, RECENCY_EPOCHS);
        recency->arrived = 0;
        horizon->epoch++;
        horizon->known_age = MIN(horizon->known_age + 1, RECENCY_AGE_MAX);
    }
    place_horizon(recency, horizon);
}

int64_t recency_depth(const struct recency *recency, const struct horizon *horizon, uint32_t age)
{
    int64_t depth = 0;
    for (uint32_t newer = 0; newer < MIN(age, RECENCY_EPOCHS); newer++)
        depth += recency->weights[slot(horizon, newer)];
    return depth;
}

void recency_correct(struct recency *recency, struct horizon *horizon, int64_t depth, bool hit)
{
    double seen = (double)depth;
    if (hit) {
        recency->proven_depth = MAX(recency->proven_depth, seen);
        /* Hits near the edge push it out, and any hit wins back a little of the engine's figure. */
        double beyond = recency->reported > 0 ? seen : seen * 1.1;
        recency->capacity += MAX(beyond - recency->capacity, 0) / 4 +
                             MAX(recency->reported - recency->capacity, 0) / 512;
    } else if (seen < recency->proven_depth) {
        /* Older blocks have survived, so this one had another cause, unless it keeps happening. */
        recency->proven_depth *= 0.75;
    } else if (seen < recency->capacity) {
        recency->capacity = MIN((recency->capacity + seen) / 2, 2 * seen);
    }
    place_horizon(recency, horizon);
}
