#include "cluster/ring.h"

#include <stdlib.h>

#include "common/random.h"

/* No member carries much more than this many times the mean. */
constexpr double LOAD_BOUND = 1.125;

enum { GUESSES = 3 };

struct ring_point {
    uint64_t place;
    uint32_t member;
};

static int compare_points(const void *left, const void *right)
{
    const struct ring_point *a = left, *b = right;
    return (a->place > b->place) - (a->place < b->place);
}

int ring_add(struct ring *ring, uint32_t member, uint64_t identity)
{
    struct ring_point *points =
        reallocarray(ring->points, ring->count + RING_POINTS, sizeof *points);
    if (!points)
        return -1;
    ring->points = points;

    /* Mixed first, so that identities a multiple of the generator's stride apart share no place. */
    uint64_t state = random_next(&identity);
    struct ring_point added[RING_POINTS];
    for (size_t i = 0; i < RING_POINTS; i++)
        added[i] = (struct ring_point){random_next(&state), member};
    qsort(added, RING_POINTS, sizeof added[0], compare_points);

    /* Merge from the back, in place. */
    for (size_t old = ring->count, left = RING_POINTS; left;) {
        size_t to = old + left - 1;
        bool older = old && points[old - 1].place > added[left - 1].place;
        points[to] = older ? points[--old] : added[--left];
    }
    ring->count += RING_POINTS;
    return 0;
}

void ring_remove(struct ring *ring, uint32_t member)
{
    size_t kept = 0;
    for (size_t i = 0; i < ring->count; i++)
        if (ring->points[i].member != member)
            ring->points[kept++] = ring->points[i];
    ring->count = kept;
}

void ring_free(struct ring *ring)
{
    free(ring->points);
    *ring = (struct ring){};
}

size_t ring_find(const struct ring *ring, uint64_t key)
{
    /* Places are spread evenly, so a distance in places tells about how many points lie between. A
     * binary search would wait for memory at each of its steps. */
    double points_per_place = (double)ring->count / 0x1p64, guess = (double)key * points_per_place;
    size_t position = 0;
    for (int step = 0; step < GUESSES; step++) {
        position = (size_t)MIN(MAX(guess, 0), (double)(ring->count - 1));
        guess = (double)position +
                ((double)key - (double)ring->points[position].place) * points_per_place;
    }
    while (position && ring->points[position - 1].place >= key)
        position--;
    while (position < ring->count && ring->points[position].place < key)
        position++;
    return position < ring->count ? position : 0;
}

uint32_t ring_step(const struct ring *ring, size_t *position)
{
    uint32_t member = ring->points[*position].member;
    if (++*position == ring->count)
        *position = 0;
    return member;
}

bool ring_admits(double load, double total, size_t members)
{
    return load * (double)members <= LOAD_BOUND * total;
}
