#include "router/route/hot.h"

enum {
    WINDOW_REQUESTS = 512, /* then the counts of requests and uses are halved */
    CONTINUATIONS_MIN = 4,
    VICTIMS_SEARCHED = 8,
    /* The window is too short to measure a smaller share than one in this many. */
    SHARE_DIVISOR_MAX = 32,
    WEIGHT_PER_EARLY_USE = 400 * KEY_TOKEN_WEIGHT,
};

/* They fade more slowly than uses, since the longer a prefix lasts, the more a copy will earn. */
constexpr float CONTINUATIONS_KEPT = 0.9F;

static bool starts_with(const struct key *key, const struct hot_prefix *prefix)
{
    return prefix->blocks && prefix->blocks <= key->count &&
           key->blocks[prefix->blocks - 1].hash == prefix->hash;
}

/* The least used of the next few, taking turns among equals so that a new entry has time to be used
 * again. */
static struct hot_prefix *victim(struct hot *hot)
{
    uint32_t least = hot->next_victim;
    for (uint32_t step = 1; step < VICTIMS_SEARCHED; step++) {
        uint32_t i = (hot->next_victim + step) % HOT_TRACKED;
        if (hot->prefixes[i].uses < hot->prefixes[least].uses)
            least = i;
    }
    hot->next_victim = (least + 1) % HOT_TRACKED;
    return &hot->prefixes[least];
}

bool hot_observe(struct hot *hot, const struct key *key, uint32_t matched)
{
    bool branches = matched && matched < key->count, tracked = false, several = false;
    for (struct hot_prefix *prefix = hot->prefixes; prefix < hot->prefixes + HOT_TRACKED;
         prefix++) {
        prefix->requests++;
        if (!starts_with(key, prefix))
            continue;
        prefix->uses++;
        if (branches && prefix->blocks == matched) {
            several = ++prefix->continuations >= CONTINUATIONS_MIN;
            tracked = true;
        }
    }
    if (branches && !tracked)
        *victim(hot) = (struct hot_prefix){key->blocks[matched - 1].hash, matched, 1, 1, 1};

    if (++hot->requests < WINDOW_REQUESTS)
        return several;
    hot->requests /= 2;
    for (size_t i = 0; i < HOT_TRACKED; i++) {
        hot->prefixes[i].uses /= 2;
        hot->prefixes[i].requests /= 2;
        hot->prefixes[i].continuations *= CONTINUATIONS_KEPT;
    }
    return several;
}

bool hot_is_most_traffic(const struct hot *hot, const struct hot_prefix *prefix)
{
    return prefix->uses > (float)hot->requests / 2;
}

static bool is_much_used(const struct hot *hot, const struct hot_prefix *prefix, uint32_t weight,
                         size_t workers)
{
    float window = (float)MAX(hot->requests, WINDOW_REQUESTS / 2);
    if (prefix->uses > window / (float)MIN(workers, SHARE_DIVISOR_MAX) ||
        hot_is_most_traffic(hot, prefix))
        return true;
    /* That takes long to reach, so most of the traffic since it appeared will do too. A passing
     * herd is that as well, and the dearer a copy, the longer it must last to be told from one. */
    return prefix->uses > prefix->requests / 2 &&
           (prefix->continuations >= HOT_PROVEN_CONTINUATIONS ||
            prefix->continuations * WEIGHT_PER_EARLY_USE > (float)weight);
}

struct hot_prefix hot_find(const struct hot *hot, const struct key *key, size_t workers)
{
    struct hot_prefix longest = {};
    for (size_t i = 0; i < HOT_TRACKED; i++) {
        const struct hot_prefix *prefix = &hot->prefixes[i];
        if (prefix->continuations >= CONTINUATIONS_MIN && prefix->blocks > longest.blocks &&
            starts_with(key, prefix) &&
            is_much_used(hot, prefix, key->blocks[prefix->blocks - 1].end, workers))
            longest = *prefix;
    }
    return longest;
}
