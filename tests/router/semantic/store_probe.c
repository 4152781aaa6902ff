/* store_probe MIB: fills a store a fifth over with one context's answers, which is the worst case
 * for a search, and prints as JSON its memory, a search's time, and how many hits at 0.951 it
 * finds. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "common/clock.h"
#include "common/random.h"
#include "router/semantic/store.h"

enum { DIMENSIONS = 384, ANSWER_BYTES = 500, SEARCHES = 500 };
constexpr double COSINE = 0.951;

static void fill(float *vector, uint64_t seed)
{
    seed = random_next(&seed);
    for (size_t i = 0; i < DIMENSIONS; i++)
        vector[i] = (float)(random_unit(&seed) - 0.5);
}

/* Turns a vector of length 1 until its cosine with what it was is COSINE. */
static void turn(float *vector, uint64_t seed)
{
    float aside[DIMENSIONS];
    double along = 0, squares = 0;
    fill(aside, seed);
    for (size_t i = 0; i < DIMENSIONS; i++) {
        along += (double)vector[i] * aside[i];
        squares += (double)aside[i] * aside[i];
    }
    double scale = sqrt((1 - COSINE * COSINE) / (squares - along * along));
    for (size_t i = 0; i < DIMENSIONS; i++)
        vector[i] = (float)(COSINE * vector[i] + scale * (aside[i] - along * vector[i]));
}

int main(int argc, char **argv)
{
    static char text[ANSWER_BYTES];
    const struct semantic_answer answer = {.text = {text, sizeof text}};
    size_t bytes = argc == 2 ? strtoul(argv[1], nullptr, 10) * MIB : 0;
    struct semantic_store *store = bytes ? semantic_store_new(bytes, INT64_MAX, 0.95) : nullptr;
    if (!store)
        return fputs("usage: store_probe MIB\n", stderr), 2;

    float vector[DIMENSIONS];
    struct semantic_probe probe = {.vector = vector, .dimensions = DIMENSIONS};
    uint64_t count = bytes / (sizeof vector + sizeof text) * 6 / 5;
    for (uint64_t i = 0; i < count; i++) {
        fill(vector, i);
        probe.searched = i;
        semantic_probe_finish(&probe);
        semantic_store_add(store, &probe,
                           semantic_entry_new(&probe, &answer, (struct semantic_owner){}, 0), 0);
    }

    struct semantic_store_counts counts = semantic_store_counts(store);
    int64_t spent_us = 0;
    int found = 0;
    for (uint64_t i = 0; i < SEARCHES; i++) {
        double similarity;
        fill(vector, count - 1 - i * counts.entries / SEARCHES);
        semantic_probe_finish(&probe);
        turn(vector, ~i);
        spent_us -= clock_read_us(CLOCK_THREAD_CPUTIME_ID);
        semantic_probe_finish(&probe);
        struct semantic_entry *entry = semantic_store_find(store, &probe, 0, &similarity);
        spent_us += clock_read_us(CLOCK_THREAD_CPUTIME_ID);
        found += entry != nullptr;
        semantic_entry_release(entry);
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("{\"answers\": %ju, \"peak_mib\": %.1f, \"search_cpu_us\": %jd, \"found\": %d, "
           "\"searches\": %d}\n",
           counts.entries, (double)usage.ru_maxrss / 1024, spent_us / SEARCHES, found, SEARCHES);
    semantic_store_free(store);
    return 0;
}
