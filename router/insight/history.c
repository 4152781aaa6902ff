#include "router/insight/history.h"

#include <pthread.h>
#include <stddef.h>

#include "common/resident.h"

enum {
    UNIT_BYTES = 64,
    RING_BYTES_PER_SLOT = 64,
    POSITION_BITS = 44,
    ANCHORS_MAX = 6 + 2 + 3 * KEY_TEXTS,
    COMPARED_MAX = 4,
    OPENING_FIELDS_MAX = 64,
};

constexpr uint64_t POSITION_MASK = (UINT64_C(1) << POSITION_BITS) - 1;

/* In the ring, its fields take the place of the texts that it does not have. */
struct entry {
    struct sighting sighting;
    struct key_outline outline;
};

struct history {
    char *ring;
    uint64_t ring_units, slot_mask;
    alignas(UNIT_BYTES) pthread_mutex_t lock;
    /* Positions count units, modulo their bits, so an old one shows that it was overwritten. */
    uint64_t end, end_in_ring;
    alignas(UNIT_BYTES) uint64_t slots[]; /* an anchor's high bits, and a position */
};

struct anchors {
    uint64_t seed;
    size_t count;
    uint64_t hashes[ANCHORS_MAX];
};

static size_t fields_offset(uint32_t texts)
{
    return offsetof(struct entry, outline.texts) + texts * sizeof(struct key_text);
}

static size_t units_of(uint32_t texts, uint32_t fields)
{
    return howmany(fields_offset(texts) + fields * sizeof(struct key_field), UNIT_BYTES);
}

struct history *history_new(size_t bytes)
{
    size_t units = MAX(bytes / UNIT_BYTES, 2 * units_of(KEY_TEXTS, KEY_FIELDS_MAX)), slots = 1;
    while (2 * slots * RING_BYTES_PER_SLOT <= units * UNIT_BYTES)
        slots *= 2;
    size_t ring_at = roundup(sizeof(struct history) + slots * sizeof(uint64_t), UNIT_BYTES);
    struct history *history = resident_alloc(ring_at + units * UNIT_BYTES);
    if (!history)
        return nullptr;
    /* An empty slot then reads as long overwritten. */
    *history = (struct history){.ring = (char *)history + ring_at,
                                .ring_units = units,
                                .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                                .end = 2 * units,
                                .slot_mask = slots - 1};
    return history;
}

void history_free(struct history *history)
{
    free(history);
}

/* ---- Anchors ---- */

static void add_anchor(struct anchors *anchors, uint64_t print)
{
    unsigned __int128 product =
        (unsigned __int128)(print ^ anchors->seed) * UINT64_C(0x9e3779b97f4a7c15);
    anchors->hashes[anchors->count++] = (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* The number of fields through the last reply among the first `count`. */
static uint32_t through_last_reply(const struct key_outline *outline, uint32_t count)
{
    while (count && !outline->fields[count - 1].reply)
        count--;
    return count;
}

/* Of a prompt that ends after these blocks and fields. */
static void add_ending(struct anchors *anchors, const struct key *key, size_t blocks,
                       uint32_t fields)
{
    uint32_t replied = through_last_reply(key->outline, fields);
    add_anchor(anchors, key->blocks[blocks - 1].hash);
    add_anchor(anchors, key->outline->fields[fields - 1].print);
    if (replied)
        add_anchor(anchors, key->outline->fields[replied - 1].print);
}

static void add_opening(struct anchors *anchors, const struct key_outline *outline)
{
    for (size_t i = outline->text_count; i--;) {
        const struct key_text *text = &outline->texts[i];
        /* The same offset for all lengths between two powers of two. */
        size_t middle = KEY_SAMPLES / 4;
        add_anchor(anchors, text->tail[middle].print);
        add_anchor(anchors, text->head[middle].print);
        add_anchor(anchors, text->head[0].print);
    }
    /* One of the least and the greatest survives a change to any field, in any order. They are of
     * the tools, or of the first fields if there is nothing else to go by. */
    uint32_t least = UINT32_MAX, greatest = 0, count = 0;
    while (count < outline->count && outline->fields[count].kind == KEY_FIELD_TOOL)
        count++;
    if (!count && !outline->text_count)
        count = MIN(outline->count, (uint32_t)OPENING_FIELDS_MAX);
    for (uint32_t i = 0; i < count; i++) {
        least = MIN(least, (uint32_t)outline->fields[i].print);
        greatest = MAX(greatest, (uint32_t)outline->fields[i].print);
    }
    if (least <= greatest) {
        add_anchor(anchors, least);
        add_anchor(anchors, greatest);
    }
}

static void begin_anchors(struct anchors *anchors, const struct key *key, uint64_t tenant)
{
    anchors->seed = tenant ^ (uint64_t)key->outline->options[0] << 32;
    anchors->count = 0;
}

static bool is_outlined(const struct key *key)
{
    return key->count && key->outline->count && !key->outline->failed;
}

size_t history_previous_turn(const struct key *key)
{
    size_t blocks = key->count;
    while (blocks && !key->blocks[blocks - 1].reply)
        blocks--;
    while (blocks && key->blocks[blocks - 1].reply)
        blocks--;
    return blocks;
}

/* ---- Adding and finding ---- */

static void prefetch_slots(const struct history *history, const struct anchors *anchors)
{
    for (size_t i = 0; i < anchors->count; i++)
        __builtin_prefetch(&history->slots[anchors->hashes[i] & history->slot_mask], 1);
}

void history_prefetch(const struct history *history, const struct key *key, uint64_t tenant)
{
    if (!is_outlined(key))
        return;
    struct anchors anchors;
    begin_anchors(&anchors, key, tenant);
    add_ending(&anchors, key, key->count, key->outline->count);
    prefetch_slots(history, &anchors);
}

void history_add(struct history *history, const struct key *key, const struct sighting *sighting)
{
    if (!is_outlined(key))
        return;
    const struct key_outline *outline = key->outline;
    size_t units = units_of(outline->text_count, outline->count);
    struct anchors anchors;
    begin_anchors(&anchors, key, sighting->tenant);
    add_ending(&anchors, key, key->count, outline->count);
    add_opening(&anchors, outline);
    prefetch_slots(history, &anchors);

    pthread_mutex_lock(&history->lock);
    size_t left = history->ring_units - history->end_in_ring;
    if (units > left) {
        history->end += left;
        history->end_in_ring = 0;
    }
    for (size_t i = 0; i < anchors.count; i++)
        history->slots[anchors.hashes[i] & history->slot_mask] =
            (anchors.hashes[i] & ~POSITION_MASK) | (history->end & POSITION_MASK);
    char *entry = history->ring + history->end_in_ring * UNIT_BYTES;
    size_t fields_at = fields_offset(outline->text_count);
    memcpy(entry, sighting, sizeof *sighting);
    memcpy(entry + offsetof(struct entry, outline), outline,
           fields_at - offsetof(struct entry, outline));
    memcpy(entry + fields_at, outline->fields, outline->count * sizeof *outline->fields);
    history->end += units;
    history->end_in_ring += units;
    pthread_mutex_unlock(&history->lock);
    /* The next is likely of a size, and the ring is too large to stay in a cache. */
    resident_prefetch(entry + units * UNIT_BYTES, MIN(units * UNIT_BYTES, KIB));
}

/* Under the lock. */
static const char *entry_at(const struct history *history, uint64_t anchor)
{
    uint64_t slot = history->slots[anchor & history->slot_mask];
    uint64_t age = (history->end - slot) & POSITION_MASK;
    if ((slot ^ anchor) & ~POSITION_MASK || age > history->ring_units)
        return nullptr;
    uint64_t unit = history->end_in_ring - age + (age > history->end_in_ring) * history->ring_units;
    /* NOLINTNEXTLINE(*.NullPointerArithm): a history always has its ring */
    return history->ring + unit * UNIT_BYTES;
}

struct search {
    struct anchors anchors;
    size_t tried, copies;
    const char *copied[COMPARED_MAX];
    struct entry entry; /* the last copy */
    struct key_field fields[KEY_FIELDS_MAX];
};

/* Copies out the next entry that an anchor leads to, since comparing takes far longer. */
static bool copy_next(struct history *history, struct search *search)
{
    if (search->copies == COMPARED_MAX)
        return false;
    const char *entry = nullptr;
    pthread_mutex_lock(&history->lock);
    while (!entry && search->tried < search->anchors.count) {
        entry = entry_at(history, search->anchors.hashes[search->tried++]);
        for (size_t i = 0; i < search->copies; i++)
            entry = entry == search->copied[i] ? nullptr : entry;
    }
    if (entry) {
        struct key_outline *outline = &search->entry.outline;
        memcpy(&search->entry, entry, fields_offset(0));
        memcpy(outline->texts, entry + fields_offset(0),
               outline->text_count * sizeof *outline->texts);
        outline->fields = memcpy(search->fields, entry + fields_offset(outline->text_count),
                                 outline->count * sizeof *outline->fields);
        search->copied[search->copies++] = entry;
    }
    pthread_mutex_unlock(&history->lock);
    return entry != nullptr;
}

/* Returns whether no other prompt could say more. */
static bool consider(struct kindred *kindred, const struct key *key, enum api api,
                     const struct sighting *sighting, const struct entry *entry,
                     uint32_t previous_weight)
{
    struct kin kin = {overlap_of(key->outline, &entry->outline, api), entry->sighting};
    bool was_before = entry->sighting.sent_us <= sighting->sent_us;
    if (was_before && kin.overlap.shared > kindred->longest_shared.overlap.shared)
        kindred->longest_shared = kin;
    if (kin.overlap.moved && kin_reusable(&kin) > kin_reusable(&kindred->most_reusable))
        kindred->most_reusable = kin;
    return was_before && kin.overlap.continues && kin.overlap.shared >= previous_weight;
}

struct kindred history_find(struct history *history, const struct key *key, enum api api,
                            const struct sighting *sighting)
{
    struct kindred kindred = {};
    if (!is_outlined(key))
        return kindred;
    const struct key_outline *outline = key->outline;
    size_t previous_blocks = history_previous_turn(key);
    uint32_t previous_fields = through_last_reply(outline, outline->count);
    while (previous_fields && outline->fields[previous_fields - 1].reply)
        previous_fields--;
    bool has_previous = previous_blocks && previous_fields;

    /* The likeliest first. */
    struct search search;
    search.tried = search.copies = 0;
    begin_anchors(&search.anchors, key, sighting->tenant);
    if (has_previous)
        add_ending(&search.anchors, key, previous_blocks, previous_fields);
    add_ending(&search.anchors, key, key->count, outline->count);
    add_opening(&search.anchors, outline);
    prefetch_slots(history, &search.anchors);

    const struct entry *entry = &search.entry;
    uint32_t enough = outline->fields[(has_previous ? previous_fields : outline->count) - 1].end;
    /* NOLINTBEGIN(*.StackAddressEscape): a kindred holds no pointer */
    while (copy_next(history, &search))
        if (entry->sighting.tenant == sighting->tenant &&
            entry->outline.options[0] == outline->options[0] &&
            consider(&kindred, key, api, sighting, entry, enough))
            return (struct kindred){.longest_shared = kindred.longest_shared};
    return kindred;
    /* NOLINTEND(*.StackAddressEscape) */
}
