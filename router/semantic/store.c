#include "router/semantic/store.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/random.h"

enum {
    CODE_BITS = 64 * SEMANTIC_CODE_WORDS,
    CANDIDATES_MAX = 32,
    /* A slot is set aside for so many bytes, which a real model's vector alone exceeds. */
    BYTES_PER_SLOT = 1024,
    MALLOC_OVERHEAD_BYTES = 24,
};

/* Floats round, and a threshold of 1 should still let a question find itself. */
constexpr double COSINE_SLACK = 1e-6;

typedef float four_floats __attribute__((vector_size(4 * sizeof(float))));

struct slot {
    uint64_t tag; /* of the context */
    uint64_t code[SEMANTIC_CODE_WORDS];
    struct semantic_entry *entry; /* null in a hole */
};

struct semantic_store {
    pthread_mutex_t lock;
    int64_t ttl_us;
    double threshold;
    size_t bytes_max;
    _Atomic uint64_t generation, entries, bytes;
    uint64_t added;
    size_t oldest, used, capacity;
    struct slot slots[];
};

/* ---- Vectors ---- */

static double dot(const float *a, const float *b, size_t dimensions)
{
    double sum = 0;
    for (size_t i = 0; i < dimensions; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

bool semantic_probe_finish(struct semantic_probe *probe)
{
    double length = sqrt(dot(probe->vector, probe->vector, probe->dimensions));
    if (!isfinite(length) || length == 0)
        return false;
    /* Each four random bits choose the signs for four directions. */
    four_floats sums[CODE_BITS / 4] = {}, signs_of[16];
    for (unsigned bits = 0; bits < COUNT(signs_of); bits++)
        for (unsigned i = 0; i < 4; i++)
            signs_of[bits][i] = bits >> i & 1 ? -1 : 1;
    uint64_t directions = 0;
    for (size_t i = 0; i < probe->dimensions; i++) {
        float value = probe->vector[i] = (float)(probe->vector[i] / length);
        for (size_t word = 0; word < SEMANTIC_CODE_WORDS; word++) {
            uint64_t bits = random_next(&directions);
            for (size_t j = 0; j < 16; j++, bits >>= 4)
                sums[16 * word + j] += value * signs_of[bits & 15];
        }
    }
    memset(probe->code, 0, sizeof probe->code);
    for (size_t bit = 0; bit < CODE_BITS; bit++)
        probe->code[bit / 64] |= (uint64_t)(sums[bit / 4][bit % 4] > 0) << bit % 64;
    return true;
}

/* Counts bits by halves, since x86-64's baseline has no instruction for it. */
static unsigned code_distance(const uint64_t *a, const uint64_t *b)
{
    const uint64_t ones = UINT64_MAX;
    uint64_t bytes = 0;
    for (size_t i = 0; i < SEMANTIC_CODE_WORDS; i++) {
        uint64_t bits = a[i] ^ b[i];
        bits -= bits >> 1 & ones / 3;
        bits = (bits & ones / 5) + (bits >> 2 & ones / 5);
        bytes += (bits + (bits >> 4)) & ones / 17;
    }
    uint64_t pairs = (bytes & ones / 257) + (bytes >> 8 & ones / 257);
    return (unsigned)(pairs * (ones / 65535) >> 48);
}

/* ---- Entries ---- */

static struct str copy_text(char **room, struct str text)
{
    struct str copy = {*room, text.len};
    if (text.len)
        *room = mempcpy(*room, text.data, text.len);
    return copy;
}

struct semantic_entry *semantic_entry_new(const struct semantic_probe *probe,
                                          const struct semantic_answer *answer,
                                          struct semantic_owner owner, int64_t now_us)
{
    size_t vector_bytes = probe->dimensions * sizeof *probe->vector;
    size_t words_bytes = probe->wording.count * sizeof *probe->wording.words;
    size_t bytes = sizeof(struct semantic_entry) + vector_bytes + words_bytes + answer->text.len +
                   answer->model.len + answer->stop_sequence.len;
    struct semantic_entry *entry = malloc(bytes);
    if (!entry)
        return nullptr;
    *entry = (struct semantic_entry){.holders = 1,
                                     .stored_us = now_us,
                                     .owner = owner,
                                     .bytes = bytes + MALLOC_OVERHEAD_BYTES,
                                     .dimensions = probe->dimensions};
    memcpy(entry->context, probe->context, sizeof entry->context);
    char *room = mempcpy(entry->vector, probe->vector, vector_bytes);
    entry->wording = (struct wording){(const struct wording_word *)room, probe->wording.count};
    copy_text(&room, (struct str){(const char *)probe->wording.words, words_bytes});
    entry->answer.text = copy_text(&room, answer->text);
    entry->answer.model = copy_text(&room, answer->model);
    entry->answer.stop_sequence = copy_text(&room, answer->stop_sequence);
    return entry;
}

void semantic_entry_release(struct semantic_entry *entry)
{
    if (entry && atomic_fetch_sub(&entry->holders, 1) == 1)
        free(entry);
}

/* ---- The ring, under the lock ---- */

/* Counting from the oldest. */
static struct slot *slot_at(struct semantic_store *store, size_t position)
{
    size_t index = store->oldest + position;
    return &store->slots[index < store->capacity ? index : index - store->capacity];
}

static void empty_slot(struct semantic_store *store, struct slot *slot)
{
    if (!slot->entry)
        return;
    store->entries--;
    store->bytes -= slot->entry->bytes;
    semantic_entry_release(slot->entry);
    slot->entry = nullptr;
}

static void drop_oldest(struct semantic_store *store)
{
    empty_slot(store, slot_at(store, 0));
    store->oldest = (size_t)(slot_at(store, 1) - store->slots);
    store->used--;
}

static bool has_expired(const struct semantic_store *store, const struct semantic_entry *entry,
                        int64_t now_us)
{
    return now_us - entry->stored_us >= store->ttl_us;
}

static void drop_expired(struct semantic_store *store, int64_t now_us)
{
    while (store->used &&
           (!slot_at(store, 0)->entry || has_expired(store, slot_at(store, 0)->entry, now_us)))
        drop_oldest(store);
}

static uint64_t tag_of(const struct semantic_probe *probe)
{
    uint64_t tag;
    memcpy(&tag, probe->context, sizeof tag);
    return tag;
}

struct candidate {
    struct slot *slot;
    unsigned distance;
};

/* Of the slots that the probe has not searched yet, those of its context with the nearest codes:
 * nearest first, and then newest. */
static size_t gather(struct semantic_store *store, const struct semantic_probe *probe,
                     struct candidate nearest[CANDIDATES_MAX])
{
    uint64_t tag = tag_of(probe);
    size_t count = 0;
    size_t first = store->used - MIN(store->used, store->added - probe->searched);
    for (size_t position = store->used; position-- > first;) {
        struct slot *slot = slot_at(store, position);
        if (slot->tag != tag || !slot->entry)
            continue;
        unsigned distance = code_distance(slot->code, probe->code);
        if (count == CANDIDATES_MAX && distance >= nearest[count - 1].distance)
            continue;
        size_t i = count < CANDIDATES_MAX ? count++ : count - 1;
        for (; i && nearest[i - 1].distance > distance; i--)
            nearest[i] = nearest[i - 1];
        nearest[i] = (struct candidate){slot, distance};
    }
    return count;
}

/* The cosine of a hit, and less than any cosine otherwise. */
static double score(const struct semantic_store *store, const struct semantic_entry *entry,
                    const struct semantic_probe *probe)
{
    if (entry->dimensions != probe->dimensions ||
        memcmp(entry->context, probe->context, sizeof entry->context) != 0)
        return -INFINITY;
    double cosine = dot(entry->vector, probe->vector, probe->dimensions);
    bool hits = cosine + COSINE_SLACK >= store->threshold &&
                wording_agrees(entry->wording, probe->wording, cosine);
    return hits ? MIN(cosine, 1) : -INFINITY;
}

/* ---- The store ---- */

struct semantic_store *semantic_store_new(size_t bytes_max, int64_t ttl_us, double threshold)
{
    size_t capacity = MAX(bytes_max / BYTES_PER_SLOT, (size_t)1);
    size_t own_bytes = sizeof(struct semantic_store) + capacity * sizeof(struct slot);
    struct semantic_store *store = calloc(1, own_bytes);
    if (store)
        *store = (struct semantic_store){
            PTHREAD_MUTEX_INITIALIZER, ttl_us, threshold, bytes_max, .bytes = own_bytes,
            .capacity = capacity};
    return store;
}

void semantic_store_free(struct semantic_store *store)
{
    while (store && store->used)
        drop_oldest(store);
    free(store);
}

struct semantic_entry *semantic_store_find(struct semantic_store *store,
                                           struct semantic_probe *probe, int64_t now_us,
                                           double *similarity)
{
    struct candidate nearest[CANDIDATES_MAX];
    struct semantic_entry *best = nullptr;
    *similarity = -INFINITY;
    pthread_mutex_lock(&store->lock);
    drop_expired(store, now_us);
    probe->searched = 0;
    for (size_t i = 0, count = gather(store, probe, nearest); i < count; i++) {
        struct semantic_entry *entry = nearest[i].slot->entry;
        double cosine = score(store, entry, probe);
        /* Threads add slightly out of order, so an expired one may be behind a live one. */
        if (cosine > *similarity && !has_expired(store, entry, now_us)) {
            *similarity = cosine;
            best = entry;
        }
    }
    if (best)
        best->holders++;
    else
        probe->searched = store->added;
    pthread_mutex_unlock(&store->lock);
    return best;
}

void semantic_store_add(struct semantic_store *store, const struct semantic_probe *probe,
                        struct semantic_entry *entry, uint64_t generation)
{
    struct candidate nearest[CANDIDATES_MAX];
    size_t room_bytes =
        store->bytes_max -
        MIN(store->bytes_max, sizeof *store + store->capacity * sizeof(struct slot));
    pthread_mutex_lock(&store->lock);
    if (generation == store->generation && entry->bytes <= room_bytes) {
        for (size_t i = 0, count = gather(store, probe, nearest); i < count; i++)
            if (isfinite(score(store, nearest[i].slot->entry, probe)))
                empty_slot(store, nearest[i].slot);
        while (store->used == store->capacity || store->bytes + entry->bytes > store->bytes_max)
            drop_oldest(store);
        struct slot *slot = slot_at(store, store->used++);
        *slot = (struct slot){.tag = tag_of(probe), .entry = entry};
        memcpy(slot->code, probe->code, sizeof slot->code);
        store->added++;
        store->entries++;
        store->bytes += entry->bytes;
        entry = nullptr;
    }
    pthread_mutex_unlock(&store->lock);
    semantic_entry_release(entry);
}

size_t semantic_store_invalidate(struct semantic_store *store, struct semantic_owner filter,
                                 int64_t now_us)
{
    size_t removed = 0;
    pthread_mutex_lock(&store->lock);
    store->generation++;
    drop_expired(store, now_us);
    for (size_t position = 0; position < store->used; position++) {
        struct slot *slot = slot_at(store, position);
        if (slot->entry && (!filter.tenant || filter.tenant == slot->entry->owner.tenant) &&
            (!filter.model || filter.model == slot->entry->owner.model)) {
            empty_slot(store, slot);
            removed++;
        }
    }
    pthread_mutex_unlock(&store->lock);
    return removed;
}

void semantic_store_expire(struct semantic_store *store, int64_t now_us)
{
    if (pthread_mutex_trylock(&store->lock))
        return;
    drop_expired(store, now_us);
    pthread_mutex_unlock(&store->lock);
}

struct semantic_store_counts semantic_store_counts(const struct semantic_store *store)
{
    return (struct semantic_store_counts){store->generation, store->entries, store->bytes};
}
