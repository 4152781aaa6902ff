/* A table of one-cache-line buckets. A block's first few holders share its home bucket, where they
 * can be found without knowing who they are. Any more, and those that find the home full of newer
 * entries, go to a bucket chosen by block and worker together. The home then remembers that, so
 * most look-ups read one line. */
#include "router/route/index.h"

#include <stdlib.h>

#include "common/resident.h"
#include "router/route/recency.h"

enum {
    WAYS = 8,
    HOME_HOLDERS_MAX = 3,
    PREFETCH_BLOCKS = 16,
    PREFETCH_KEY_BLOCKS = 128,
    /* Engines cache whole pages and add a template, so shorter runs of text prove nothing. */
    QUESTION_WEIGHT_MIN = 512,
};

struct entry {
    uint32_t tag; /* 0 when empty */
    uint32_t worker : 12;
    uint32_t place : 2; /* INDEX_NOWHERE until the worker itself has said */
    uint32_t epoch : RECENCY_EPOCH_BITS;
    uint32_t spilled : 1; /* in a bucket's first entry: one that is at home here went elsewhere */
};

struct bucket {
    struct entry entries[WAYS];
};

struct index {
    struct bucket *buckets;
    uint64_t bucket_count;
    struct horizon horizons[INDEX_WORKERS_MAX];
    bool exact[INDEX_WORKERS_MAX];
    struct recency recencies[INDEX_WORKERS_MAX];
};

struct index *index_new(size_t bytes)
{
    struct index *index = calloc(1, sizeof *index);
    if (!index)
        return nullptr;
    index->bucket_count = MIN(MAX(bytes / sizeof(struct bucket), 1), UINT32_MAX);
    index->buckets = resident_alloc(index->bucket_count * sizeof(struct bucket));
    if (!index->buckets) {
        free(index);
        return nullptr;
    }
    return index;
}

void index_free(struct index *index)
{
    if (index)
        free(index->buckets);
    free(index);
}

void index_reset(struct index *index, uint32_t worker)
{
    recency_reset(&index->recencies[worker], &index->horizons[worker]);
}

void index_set_capacity(struct index *index, uint32_t worker, double device_weight,
                        double host_weight)
{
    recency_set_capacity(&index->recencies[worker], &index->horizons[worker], device_weight,
                         host_weight);
}

int64_t index_weight(const struct index *index, uint32_t worker)
{
    return index->recencies[worker].edges[EDGE_CACHED].newer;
}

void index_set_exact(struct index *index, uint32_t worker, bool exact)
{
    index->exact[worker] = exact;
}

/* ---- The table ---- */

static uint32_t tag_of(uint64_t hash)
{
    return (uint32_t)hash | 1;
}

static struct bucket *home_bucket(const struct index *index, uint64_t hash)
{
    return &index->buckets[((hash >> 32) * index->bucket_count) >> 32];
}

static struct bucket *spill_bucket(const struct index *index, uint64_t hash, uint32_t worker)
{
    return home_bucket(index, (hash + worker) * UINT64_C(0x9e3779b97f4a7c15));
}

static uint32_t age_of(const struct index *index, const struct entry *entry)
{
    return horizon_age(&index->horizons[entry->worker], entry->epoch);
}

/* False for an empty entry, and for one from before its worker's last reset. */
static bool is_known(const struct index *index, const struct entry *entry)
{
    return entry->tag && age_of(index, entry) < index->horizons[entry->worker].known_age;
}

static bool is_placed(const struct index *index, const struct entry *entry)
{
    return entry->place != INDEX_NOWHERE && index->exact[entry->worker];
}

static bool is_cached(const struct index *index, const struct entry *entry)
{
    return is_known(index, entry) &&
           (is_placed(index, entry) ||
            age_of(index, entry) < index->horizons[entry->worker].cached_age);
}

/* A bit for each entry with this tag. Where a tag lies is unpredictable, so this has no branches.
 */
static unsigned ways_with(const struct bucket *bucket, uint32_t tag)
{
    unsigned ways = 0;
#pragma GCC unroll 8
    for (unsigned way = 0; way < WAYS; way++)
        ways |= (unsigned)(bucket->entries[way].tag == tag) << way;
    return ways;
}

static inline struct entry *find_in(const struct index *index, struct bucket *bucket, uint64_t hash,
                                    uint32_t worker)
{
    for (unsigned ways = ways_with(bucket, tag_of(hash)); ways; ways &= ways - 1) {
        struct entry *entry = &bucket->entries[__builtin_ctz(ways)];
        if (entry->worker == worker && is_known(index, entry))
            return entry;
    }
    return nullptr;
}

static inline struct entry *find(const struct index *index, uint64_t hash, uint32_t worker)
{
    struct bucket *home = home_bucket(index, hash);
    struct entry *entry = find_in(index, home, hash, worker);
    if (entry || !home->entries[0].spilled)
        return entry;
    return find_in(index, spill_bucket(index, hash, worker), hash, worker);
}

/* The entry that is least missed. `*staleness` is above RECENCY_AGE_MAX if it is not cached. */
static struct entry *stalest_in(const struct index *index, struct bucket *bucket,
                                uint32_t *staleness)
{
    struct entry *stalest = bucket->entries;
    *staleness = 0;
    for (struct entry *entry = bucket->entries; entry < bucket->entries + WAYS; entry++) {
        if (!is_known(index, entry)) {
            *staleness = UINT32_MAX;
            return entry;
        }
        uint32_t own = age_of(index, entry) + (is_cached(index, entry) ? 0 : RECENCY_AGE_MAX);
        if (own > *staleness) {
            *staleness = own;
            stalest = entry;
        }
    }
    return stalest;
}

static size_t holders_in(const struct index *index, const struct bucket *bucket, uint64_t hash,
                         uint32_t workers[WAYS])
{
    size_t count = 0;
    for (unsigned ways = ways_with(bucket, tag_of(hash)); ways; ways &= ways - 1) {
        const struct entry *entry = &bucket->entries[__builtin_ctz(ways)];
        if (is_cached(index, entry))
            workers[count++] = entry->worker;
    }
    return count;
}

static struct entry *insert(struct index *index, uint64_t hash, uint32_t worker)
{
    struct bucket *home = home_bucket(index, hash);
    uint32_t holders[WAYS], staleness, spill_staleness;
    struct entry *entry = stalest_in(index, home, &staleness);
    bool crowded = holders_in(index, home, hash, holders) >= HOME_HOLDERS_MAX;
    if (crowded || staleness <= RECENCY_AGE_MAX) {
        struct entry *spill =
            stalest_in(index, spill_bucket(index, hash, worker), &spill_staleness);
        if (crowded || spill_staleness > staleness) {
            entry = spill;
            home->entries[0].spilled = true;
        }
    }
    *entry = (struct entry){tag_of(hash), worker, INDEX_NOWHERE, index->horizons[worker].epoch,
                            entry->spilled};
    return entry;
}

/* ---- Writing ---- */

static int64_t weight_before(const struct key *key, const struct index_scale *scale, size_t count)
{
    if (!scale)
        return count ? key->blocks[count - 1].end : 0;
    return (int64_t)(KEY_TOKEN_WEIGHT *
                     ruler_measure(scale->ruler, key, count, scale->tokens_per_weight));
}

/* Takes a prompt's blocks from the epochs of their last use. Only where the age changes is the
 * scale asked, and along a prompt it only ever rises. */
struct taking {
    struct recency *recency;
    const struct horizon *horizon;
    const struct key *key;
    const struct index_scale *scale;
    int64_t taken_weight;
    size_t end; /* of the run of one age that is yet to be taken; 0 if there is none */
    uint32_t age;
};

static void take_run(struct taking *taking)
{
    if (!taking->end)
        return;
    /* Another router's figures are not trusted to rise. */
    int64_t weight =
        MAX(weight_before(taking->key, taking->scale, taking->end), taking->taken_weight);
    recency_take(taking->recency, taking->horizon, taking->age, weight - taking->taken_weight);
    taking->taken_weight = weight;
}

static void take_block(struct taking *taking, size_t block, uint32_t age)
{
    age = MIN(age, RECENCY_EPOCHS);
    if (age > taking->age) {
        take_run(taking);
        taking->age = age;
    }
    taking->end = block + 1;
}

void index_write(struct index *index, uint32_t worker, const struct key *key,
                 const struct index_scale *scale, int64_t extra_weight)
{
    struct recency *recency = &index->recencies[worker];
    struct horizon *horizon = &index->horizons[worker];
    struct taking taking = {recency, horizon, key, scale, .taken_weight = 0};
    const struct key_block *blocks = key->blocks;
    for (size_t i = 0; i < MIN(key->count, PREFETCH_BLOCKS); i++)
        __builtin_prefetch(home_bucket(index, blocks[i].hash));

    for (size_t i = 0; i < key->count; i++) {
        if (i + PREFETCH_BLOCKS < key->count)
            __builtin_prefetch(home_bucket(index, blocks[i + PREFETCH_BLOCKS].hash));
        struct entry *entry = find(index, blocks[i].hash, worker);
        if (entry) {
            take_block(&taking, i, age_of(index, entry));
            entry->epoch = horizon->epoch;
        } else {
            insert(index, blocks[i].hash, worker);
        }
    }
    /* An answer was counted with its prompt, before it had a key. */
    if (scale)
        taking.end = through_answer(key, (uint32_t)taking.end);
    take_run(&taking);
    recency_add(recency, horizon, MAX(weight_before(key, scale, key->count) + extra_weight, 0));
    recency_settle(recency, horizon);
}

uint32_t index_epoch(const struct index *index, uint32_t worker)
{
    return index->horizons[worker].epoch;
}

bool index_extend(struct index *index, uint32_t worker, uint32_t epoch, int64_t weight)
{
    struct horizon *horizon = &index->horizons[worker];
    if (horizon_age(horizon, epoch) > 1)
        return false;
    if (weight < 0)
        recency_take(&index->recencies[worker], horizon, horizon_age(horizon, epoch), -weight);
    else
        recency_add(&index->recencies[worker], horizon, weight);
    recency_settle(&index->recencies[worker], horizon);
    return true;
}

void index_retract(struct index *index, uint32_t worker, const struct key *key,
                   const struct index_scale *scale, size_t first)
{
    struct recency *recency = &index->recencies[worker];
    struct horizon *horizon = &index->horizons[worker];
    struct taking taking = {recency, horizon, key, scale,
                            .taken_weight = weight_before(key, scale, first)};
    for (size_t i = first; i < key->count; i++) {
        struct entry *entry = find(index, key->blocks[i].hash, worker);
        if (entry && !is_placed(index, entry)) {
            take_block(&taking, i, age_of(index, entry));
            entry->tag = 0;
        }
    }
    take_run(&taking);
    recency_settle(recency, horizon);
}

void index_place(struct index *index, uint32_t worker, uint64_t hash, enum index_place place)
{
    struct entry *entry = find(index, hash, worker);
    if (place != INDEX_NOWHERE)
        (entry ? entry : insert(index, hash, worker))->place = place;
    else if (entry)
        entry->tag = 0;
}

/* ---- Matching ---- */

/* The blocks of one worker that are young enough, and at least as near as `place`. */
struct search {
    const struct index *index;
    const struct key *key;
    uint32_t worker;
    uint32_t age_limit;
    enum index_place place;
};

static bool search_finds(const struct search *search, uint32_t block)
{
    const struct entry *entry =
        find(search->index, search->key->blocks[block].hash, search->worker);
    return entry && entry->place >= search->place &&
           age_of(search->index, entry) < search->age_limit;
}

/* The end of the run of found blocks that starts at `low`. */
static uint32_t search_run(const struct search *search, uint32_t low, uint32_t guess)
{
    uint32_t high = (uint32_t)search->key->count;
    /* Most runs are empty or end at the guess, and these probes settle both. */
    const uint32_t likely[] = {low, guess - 1, guess};
    for (size_t step = 0; low < high; step++) {
        uint32_t block = step < COUNT(likely) ? likely[step] : low + (high - low) / 2;
        if (block < low || block >= high)
            continue;
        if (search_finds(search, block))
            low = block + 1;
        else
            high = block;
    }
    return low;
}

void index_prefetch(const struct index *index, uint32_t worker, const struct key *key,
                    uint32_t guess)
{
    const uint32_t likely[] = {0, guess - 1, guess};
    for (size_t i = 0; i < COUNT(likely); i++)
        if (likely[i] < key->count)
            __builtin_prefetch(spill_bucket(index, key->blocks[likely[i]].hash, worker));
}

void index_prefetch_key(const struct index *index, const struct key *key)
{
    for (size_t i = 0; i < MIN(key->count, PREFETCH_KEY_BLOCKS); i++)
        __builtin_prefetch(home_bucket(index, key->blocks[i].hash));
}

struct index_match index_match(const struct index *index, uint32_t worker, const struct key *key,
                               uint32_t guess)
{
    const struct horizon *horizon = &index->horizons[worker];
    struct search search = {index, key, worker, horizon->device_age, INDEX_NOWHERE};
    struct index_match match;
    if (!index->exact[worker]) {
        match.host_to = match.host_from = search_run(&search, 0, guess);
        search.age_limit = horizon->cached_age;
        if (horizon->cached_age > horizon->device_age)
            match.host_to = search_run(&search, match.host_from, guess);
        match.blocks = match.host_to;
        search.age_limit = horizon->doubtful_age;
        match.hoped_blocks = horizon->doubtful_age > horizon->cached_age
                                 ? search_run(&search, match.blocks, guess)
                                 : match.blocks;
        return match;
    }
    struct search placed = {index, key, worker, horizon->known_age, INDEX_DEVICE};
    match.host_from = search_run(&placed, 0, guess);
    placed.place = INDEX_HOST;
    match.host_to = search_run(&placed, match.host_from, guess);
    match.hoped_blocks = match.blocks = search_run(&search, match.host_to, guess);
    return match;
}

size_t index_holders(const struct index *index, const struct key *key, uint32_t beyond,
                     uint32_t *workers, size_t count_max)
{
    /* Each find is deeper than the last, and overwrites the shallowest. A new prompt is settled by
     * the first probe. */
    size_t count = 0;
    for (size_t low = beyond, high = key->count, block = low; low < high;
         block = low + (high - low) / 2) {
        uint64_t hash = key->blocks[block].hash;
        uint32_t holders[WAYS];
        size_t found = holders_in(index, home_bucket(index, hash), hash, holders);
        for (size_t i = 0; i < found; i++)
            workers[count++ % count_max] = holders[i];
        if (found)
            low = block + 1;
        else
            high = block;
    }
    return MIN(count, count_max);
}

bool index_is_held(const struct index *index, uint64_t hash)
{
    uint32_t holders[WAYS];
    return holders_in(index, home_bucket(index, hash), hash, holders);
}

/* ---- Correction ---- */

struct index_question index_ask(const struct index *index, uint32_t worker, const struct key *key,
                                const struct index_scale *scale)
{
    const struct horizon *horizon = &index->horizons[worker];
    struct search search = {index, key, worker, horizon->known_age, INDEX_NOWHERE};
    uint32_t known = index->exact[worker] ? 0 : search_run(&search, 0, 0);
    if (!known)
        return (struct index_question){};

    search.age_limit = age_of(index, find(index, key->blocks[known - 1].hash, worker));
    int64_t depth = recency_depth(&index->recencies[worker], horizon, search.age_limit);
    int64_t to = weight_before(key, scale, known);
    /* A miss on a prefix that was used a moment ago is no eviction: the engine is still computing
     * it, or does not cache. */
    if (depth < to)
        return (struct index_question){};
    int64_t from = weight_before(key, scale, search_run(&search, 0, known));
    if (to < from + MAX(QUESTION_WEIGHT_MIN, to / 8))
        return (struct index_question){};
    return (struct index_question){depth + (to - from) / 2, from + (to - from) / 2};
}

void index_answer(struct index *index, uint32_t worker, const struct index_question *question,
                  double cached_weight)
{
    if (question->depth)
        recency_correct(&index->recencies[worker], &index->horizons[worker], question->depth,
                        cached_weight > (double)question->weight);
}
