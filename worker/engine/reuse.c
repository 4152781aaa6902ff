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
    /* A fit takes time in proportion to the cohorts, so it waits for this share of new ones. */
    FIT_SHARE_DIVISOR = 32,
    FIT_COHORTS_MIN = 32,
};

/* Traffic shifts, so the newest observation counts (1 + FADE) squared times the oldest. */
constexpr float FADE = 4.0F;

/* The known part of a new conversation is a prefix that many share, and unlike an earlier turn. */
enum { KIND_SHARED = REUSE_PARTS };

/* The samples of one part of one request. Each cohort has an observation of the same index. */
struct cohort {
    float sample_share;
    uint32_t prompt_tokens; /* of the request */
    uint8_t turn, part;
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
    struct survival_observation observations[COHORTS];
    uint64_t next_cohort, next_fit;
};

struct reuse *reuse_new(uint64_t cache_tokens)
{
    struct reuse *reuse = calloc(1, sizeof(*reuse));
    if (!reuse)
        return nullptr;
    uint64_t history_tokens = MAX(HISTORY_CACHES * cache_tokens, HISTORY_TOKENS_MIN);
    reuse->bucket_count = history_tokens / SAMPLE_TOKENS / BUCKET_SAMPLES;
    reuse->samples = calloc(reuse->bucket_count * BUCKET_SAMPLES, sizeof(*reuse->samples));
    if (!reuse->samples) {
        free(reuse);
        return nullptr;
    }
    survival_init(&reuse->survival);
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
    return sample->tag ? (uint32_t)reuse->next_cohort - sample->cohort : UINT32_MAX;
}

static bool remembers(const struct reuse *reuse, const struct sample *sample, uint64_t hash)
{
    return sample->tag == tag_of(hash) && cohorts_since(reuse, sample) <= COHORTS;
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

/* Returns the sample's share of its observation, which it no longer counts as waiting. */
static float stop_waiting(struct reuse *reuse, struct sample *sample)
{
    float share = reuse->cohorts[sample->cohort % COHORTS].sample_share;
    float *waiting = &reuse->observations[sample->cohort % COHORTS].waiting;
    *waiting = MAX(*waiting - share, 0);
    sample->waiting = false;
    return share;
}

static void note_return(struct reuse *reuse, struct sample *sample, int64_t now_us)
{
    struct survival_observation *seen = &reuse->observations[sample->cohort % COHORTS];
    float share = stop_waiting(reuse, sample);
    seen->returned += share;
    seen->returned_after_us +=
        ((float)(now_us - seen->since_us) - seen->returned_after_us) * share / seen->returned;
}

static void start_waiting(struct reuse *reuse, uint64_t hash)
{
    struct sample *sample = place_of(reuse, hash);
    /* Two requests had it at once, and only the later one's wait can be followed. */
    if (sample->waiting && remembers(reuse, sample, hash))
        stop_waiting(reuse, sample);
    *sample = (struct sample){tag_of(hash), true, (uint32_t)reuse->next_cohort};
}

/* ---- Visits ---- */

static uint8_t level(unsigned rank)
{
    return MIN(rank, SURVIVAL_LEVELS - 1);
}

static unsigned octave(uint64_t value)
{
    return value ? 64 - (unsigned)__builtin_clzll(value) : 0;
}

static struct survival_traits traits_of(const struct reuse_visit *visit, enum reuse_part part,
                                        uint32_t total_tokens)
{
    uint32_t fresh = visit->prompt_tokens - visit->known_tokens;
    uint32_t output = total_tokens - MIN(total_tokens, visit->prompt_tokens);
    /* A long first message and a long follow-up mean different things, so each has its levels. */
    unsigned follows = visit->turn ? SURVIVAL_LEVELS / 2 : 0;
    return (struct survival_traits){
        .kind = part == REUSE_KNOWN && !visit->turn ? KIND_SHARED : part,
        .levels =
            {
                level(survival_half_octave(visit->turn)),
                level(follows + octave(fresh / SAMPLE_TOKENS)),
                level(octave(output)),
                level(octave(visit->gap_us / MILLISECOND_US)),
                level(octave(visit->known_tokens / SAMPLE_TOKENS)),
            },
    };
}

static void choose_groups(const struct reuse *reuse, struct reuse_visit *visit,
                          uint32_t total_tokens)
{
    for (enum reuse_part part = 0; part < REUSE_PARTS; part++) {
        struct survival_traits traits = traits_of(visit, part, total_tokens);
        visit->groups[part] = survival_group(&reuse->survival, &traits);
    }
}

/* `last` is the cohort in which the known part ends. A request that leaves out much of that one's
 * prompt only shares its start, as with a system prompt, and is a new conversation. One that takes
 * up nothing that the last one added is its sibling, at the same turn. */
static uint8_t turn_after(const struct cohort *last, const struct reuse_visit *visit)
{
    if (visit->known_tokens < last->prompt_tokens / 2)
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
    size_t last = 0;
    uint64_t hash = visit->seed;
    for (uint32_t end = SAMPLE_TOKENS; end <= count; end += SAMPLE_TOKENS) {
        hash = hash_through(hash, prompt, end);
        struct sample *sample = place_of(reuse, hash);
        if (!remembers(reuse, sample, hash))
            continue;
        if (sample->waiting)
            note_return(reuse, sample, now_us);
        last = sample->cohort % COHORTS;
        visit->known_tokens = end;
    }
    if (visit->known_tokens)
        visit->turn = turn_after(&reuse->cohorts[last], visit);
    if (visit->turn)
        visit->gap_us = now_us - reuse->observations[last].since_us;
    choose_groups(reuse, visit, count); /* in case it is preempted */
}

static void fit_if_due(struct reuse *reuse, int64_t now_us)
{
    if (reuse->next_cohort < reuse->next_fit)
        return;
    size_t count = MIN(reuse->next_cohort, COHORTS);
    for (size_t newer = 0; newer < count; newer++) {
        float fade = 1 + FADE * (float)newer / (float)count;
        reuse->observations[(reuse->next_cohort - 1 - newer) % COHORTS].weight =
            (1 + FADE) / (fade * fade);
    }
    survival_fit(&reuse->survival, reuse->observations, count, now_us);
    reuse->next_fit = reuse->next_cohort + MAX(count / FIT_SHARE_DIVISOR, FIT_COHORTS_MIN);
}

void reuse_leave(struct reuse *reuse, struct reuse_visit *visit, const int32_t *tokens,
                 uint32_t count, int64_t now_us)
{
    const uint32_t part_ends[REUSE_PARTS] = {visit->known_tokens, visit->prompt_tokens, count};
    uint64_t hash = visit->seed;
    uint32_t done = 0;
    for (enum reuse_part part = 0; part < REUSE_PARTS; part++) {
        uint32_t samples = MIN(part_ends[part], count) / SAMPLE_TOKENS - done;
        if (!samples)
            continue;
        for (uint32_t i = 0; i < samples; i++) {
            hash = hash_through(hash, tokens, ++done * SAMPLE_TOKENS);
            start_waiting(reuse, hash);
        }
        size_t index = reuse->next_cohort++ % COHORTS;
        reuse->cohorts[index] = (struct cohort){
            .sample_share = 1.0F / (float)samples,
            .prompt_tokens = visit->prompt_tokens,
            .turn = visit->turn,
            .part = part,
        };
        reuse->observations[index] = (struct survival_observation){
            .since_us = now_us,
            .waiting = 1,
            .traits = traits_of(visit, part, count),
        };
    }
    fit_if_due(reuse, now_us);
    choose_groups(reuse, visit, count);
}
