#include "worker/engine/reuse.h"

#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    SAMPLE_TOKENS = 64,
    BUCKET_SAMPLES = 8, /* one cache line */
    /* The history covers this many times the cache, and at least the minimum. */
    HISTORY_CACHES = 8,
    HISTORY_TOKENS_MIN = 32 << 20,
    COHORTS = 1 << 15,
    UPDATE_VISITS = 32,
};
#define EVIDENCE_DECAY 0.995F

/* The samples of one part of one request: they began to wait together. */
struct cohort {
    int64_t since_us, counted_us; /* its wait is in the statistics up to `counted_us` */
    float sample_weight;
    uint32_t waiting; /* samples that have neither returned nor been forgotten */
    uint32_t prompt_tokens;
    uint8_t group, turn, part;
};

/* A prefix that ends at a multiple of SAMPLE_TOKENS. */
struct sample {
    uint32_t tag : 31; /* never 0 when in use */
    uint32_t waiting : 1;
    uint32_t cohort; /* its serial number; only the last COHORTS exist */
};

struct reuse {
    struct survival survival;
    struct sample *samples;
    uint64_t bucket_count;
    struct cohort cohorts[COHORTS];
    uint32_t next_cohort;
    uint32_t visits;
};

struct reuse *reuse_new(uint64_t cache_tokens)
{
    struct reuse *reuse = calloc(1, sizeof(*reuse));
    if (!reuse)
        return NULL;
    uint64_t history_tokens = MAX(HISTORY_CACHES * cache_tokens, HISTORY_TOKENS_MIN);
    reuse->bucket_count = history_tokens / SAMPLE_TOKENS / BUCKET_SAMPLES;
    reuse->samples = calloc(reuse->bucket_count * BUCKET_SAMPLES, sizeof(*reuse->samples));
    if (!reuse->samples) {
        free(reuse);
        return NULL;
    }
    survival_update(&reuse->survival, 1);
    return reuse;
}

void reuse_free(struct reuse *reuse)
{
    if (reuse)
        free(reuse->samples);
    free(reuse);
}

float reuse_worth(const struct reuse *reuse, uint8_t group, int64_t age_us)
{
    return survival_worth(&reuse->survival, group, age_us);
}

/* ---- The history ---- */

static uint64_t hash_through(uint64_t hash, const int32_t *tokens, uint32_t end)
{
    /* Unseeded: past 240 bytes XXH3 would derive a whole secret from a seed. */
    uint64_t pair[] = {hash,
                       XXH3_64bits(tokens + end - SAMPLE_TOKENS, SAMPLE_TOKENS * sizeof(*tokens))};
    return XXH3_64bits(pair, sizeof(pair));
}

static uint32_t tag_of(uint64_t hash)
{
    return (uint32_t)hash >> 1 | 1;
}

static uint32_t cohorts_since(const struct reuse *reuse, const struct sample *sample)
{
    return sample->tag ? reuse->next_cohort - sample->cohort : UINT32_MAX;
}

static struct cohort *cohort_of(struct reuse *reuse, const struct sample *sample)
{
    return cohorts_since(reuse, sample) <= COHORTS ? &reuse->cohorts[sample->cohort % COHORTS]
                                                   : NULL;
}

/* The sample with this hash, or else the oldest of those that it could replace. */
static struct sample *place_of(struct reuse *reuse, uint64_t hash)
{
    struct sample *bucket =
        &reuse->samples[((hash >> 32) * reuse->bucket_count >> 32) * BUCKET_SAMPLES];
    struct sample *oldest = bucket;
    for (struct sample *sample = bucket; sample < bucket + BUCKET_SAMPLES; sample++) {
        if (sample->tag == tag_of(hash))
            return sample;
        if (cohorts_since(reuse, sample) > cohorts_since(reuse, oldest))
            oldest = sample;
    }
    return oldest;
}

static void count_wait(struct reuse *reuse, struct cohort *cohort, int64_t now_us)
{
    if (!cohort->waiting || cohort->counted_us == now_us)
        return;
    survival_waited(&reuse->survival, cohort->group, (float)cohort->waiting * cohort->sample_weight,
                    cohort->counted_us - cohort->since_us, now_us - cohort->since_us);
    cohort->counted_us = now_us;
}

static void note_return(struct reuse *reuse, struct sample *sample, struct cohort *cohort,
                        int64_t now_us)
{
    count_wait(reuse, cohort, now_us);
    survival_returned(&reuse->survival, cohort->group, cohort->sample_weight,
                      now_us - cohort->since_us);
    cohort->waiting--;
    sample->waiting = false;
}

static void update(struct reuse *reuse, int64_t now_us)
{
    for (size_t i = 0; i < MIN(COHORTS, reuse->next_cohort); i++)
        count_wait(reuse, &reuse->cohorts[i], now_us);
    survival_update(&reuse->survival, EVIDENCE_DECAY);
}

/* ---- Visits ---- */

static unsigned rank(uint32_t value, const uint32_t *bounds, size_t count)
{
    unsigned below = 0;
    while (below < count && value >= bounds[below])
        below++;
    return below;
}

static void choose_groups(struct reuse_visit *visit)
{
    static const uint32_t turns[] = {1, 2, 3, 5, 8}, sizes[] = {1024, 4096, 16384};
    unsigned turn = rank(visit->turn, turns, COUNT(turns));
    unsigned size = rank(visit->prompt_tokens - visit->known_tokens, sizes, COUNT(sizes));
    visit->groups[REUSE_KNOWN] = turn * 4 + size;
    visit->groups[REUSE_FRESH] = 24 + turn * 4 + size;
    visit->groups[REUSE_OUTPUT] = 48 + turn;
}

/* `last` is the cohort in which the known part ends. A request that leaves out much of that one's
 * prompt only shares its start, as with a system prompt, and is a new conversation. */
static uint8_t turn_after(const struct cohort *last, uint32_t known_tokens)
{
    if (!last || known_tokens < last->prompt_tokens / 2)
        return 0;
    return MIN(last->turn + (last->part != REUSE_KNOWN), UINT8_MAX);
}

void reuse_arrive(struct reuse *reuse, struct reuse_visit *visit,
                  const uint8_t scope[ENGINE_SCOPE_BYTES], const int32_t *prompt, uint32_t count,
                  int64_t now_us)
{
    *visit = (struct reuse_visit){
        .seed = XXH3_64bits(scope, ENGINE_SCOPE_BYTES),
        .prompt_tokens = count,
    };
    const struct cohort *last = NULL;
    uint64_t hash = visit->seed;
    for (uint32_t end = SAMPLE_TOKENS; end <= count; end += SAMPLE_TOKENS) {
        hash = hash_through(hash, prompt, end);
        struct sample *sample = place_of(reuse, hash);
        struct cohort *cohort = sample->tag == tag_of(hash) ? cohort_of(reuse, sample) : NULL;
        if (!cohort)
            continue;
        if (sample->waiting)
            note_return(reuse, sample, cohort, now_us);
        last = cohort;
        visit->known_tokens = end;
    }
    visit->turn = turn_after(last, visit->known_tokens);
    choose_groups(visit);
}

static void start_waiting(struct reuse *reuse, uint64_t hash)
{
    struct sample *sample = place_of(reuse, hash);
    struct cohort *earlier = sample->waiting ? cohort_of(reuse, sample) : NULL;
    if (earlier)
        earlier->waiting--;
    *sample = (struct sample){tag_of(hash), true, reuse->next_cohort - 1};
}

void reuse_leave(struct reuse *reuse, struct reuse_visit *visit, const int32_t *tokens,
                 uint32_t count, int64_t now_us)
{
    const uint32_t part_ends[REUSE_PARTS] = {visit->known_tokens, visit->prompt_tokens, count};
    uint64_t hash = visit->seed;
    uint32_t done = 0;
    for (size_t part = 0; part < REUSE_PARTS; part++) {
        uint32_t samples = MIN(part_ends[part], count) / SAMPLE_TOKENS - done;
        if (!samples)
            continue;
        reuse->cohorts[reuse->next_cohort++ % COHORTS] = (struct cohort){
            .since_us = now_us,
            .counted_us = now_us,
            .sample_weight = 1.0F / (float)samples,
            .waiting = samples,
            .prompt_tokens = visit->prompt_tokens,
            .group = visit->groups[part],
            .turn = visit->turn,
            .part = part,
        };
        while (samples--) {
            hash = hash_through(hash, tokens, ++done * SAMPLE_TOKENS);
            start_waiting(reuse, hash);
        }
    }
    if (++reuse->visits % UPDATE_VISITS == 0)
        update(reuse, now_us);
}
