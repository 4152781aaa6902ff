/* Indexes every seed of the earlier text, tries each offset of the new one, and grows what matches
 * in both directions. */
#include "router/cli/explain_common.h"

#include <stdlib.h>

#include "common/buf.h"
#include "proto/key_chain.h"

/* The shortest run holds a whole seed, wherever it starts. */
enum { SEED_BYTES = COMMON_RUN_BYTES_MIN / 2, SLOTS_PER_SEED = 4 };

static struct buf without_carriage_returns(struct str spelt)
{
    struct buf out = {};
    for (const char *found; spelt.len && (found = memmem(spelt.data, spelt.len, "\\r", 2));) {
        size_t before = (size_t)(found - spelt.data);
        buf_append(&out, spelt.data, before);
        spelt = str_skip(spelt, before + 2);
    }
    buf_put(&out, spelt);
    return out;
}

size_t common_text_head(struct str a, struct str b)
{
    size_t same = 0;
    while (same < MIN(a.len, b.len) && a.data[same] == b.data[same])
        same++;
    return same;
}

static size_t bytes_in_runs(struct str now, struct str earlier)
{
    size_t slot_count = SLOTS_PER_SEED * (earlier.len / SEED_BYTES) + 1, total = 0, counted = 0;
    size_t *offsets = calloc(slot_count, sizeof *offsets);
    if (!offsets)
        return 0;
    for (size_t at = 0; at + SEED_BYTES <= earlier.len; at += SEED_BYTES)
        offsets[key_hash(earlier.data + at, SEED_BYTES, 0) % slot_count] = at;
    for (size_t at = 0; at + SEED_BYTES <= now.len; at = MAX(at + 1, counted)) {
        size_t there = offsets[key_hash(now.data + at, SEED_BYTES, 0) % slot_count];
        size_t ahead = common_text_head(str_skip(now, at), str_skip(earlier, there)), behind = 0;
        while (ahead >= SEED_BYTES && behind < MIN(at - counted, there) &&
               now.data[at - behind - 1] == earlier.data[there - behind - 1])
            behind++;
        if (behind + ahead >= COMMON_RUN_BYTES_MIN) {
            total += behind + ahead;
            counted = at + ahead;
        }
    }
    free(offsets);
    /* Text that repeats itself was still there only once. */
    return MIN(total, earlier.len);
}

struct common_text common_text_of(struct str now, struct str earlier)
{
    struct common_text common = {.head = common_text_head(now, earlier)};
    struct buf ours = without_carriage_returns(str_skip(now, common.head));
    struct buf theirs = without_carriage_returns(str_skip(earlier, common.head));
    /* With their share of the carriage returns. */
    common.later = bytes_in_runs(buf_str(&ours), buf_str(&theirs)) * (now.len - common.head) /
                   MAX(ours.len, 1);
    buf_free(&ours);
    buf_free(&theirs);
    return common;
}
