/* Host planner: cuts a batch into items, splits long KV ranges when that shortens the schedule,
 * and deals the items longest first to the least loaded block. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "worker/cuda/attention/cohorts.h"

/* Cost model, in KV tiles. */
enum { ITEM_COST = 1, MERGE_COST = 3 };

/* Bytes of K and V that can be expected to stay in L2 together. */
enum { SECTION_BYTES = 16 << 20 };

/* The kernels' division by the group size (at most 128) is exact for this many rows. */
enum { MAX_ROWS = 1 << 24, MAX_KV_LEN = 1 << 30 };

/* Up to one item's rows of one sequence and KV head, over all the KV they see. */
struct unit {
    struct attention_item item;
    int tiles;
    int section;                        /* which SECTION_BYTES of the batch's KV it reads */
    int parts;                          /* once it has workspace rows */
    const struct cohort_member *member; /* of its sequence, the first one if it is a cohort's */
};

/* Part `part` of the `parts` that a unit's KV range is split into. */
struct piece {
    int unit, part, parts, tiles, section, block;
};

struct block_load {
    int64_t load;
    int block;
};

/* Where the partial results of a cohort's prefix are. */
struct shared_parts {
    int partial, parts, rows;
};

struct builder {
    const struct attention_config *config;
    struct attention_item *items;
    int *tails; /* each block's last item so far, indexed by its first */
    int count;  /* items in use, counting every block's first */
    int partial_rows, merges;
    const struct cohort_member *members; /* one for each sequence */
    struct shared_parts *shared;         /* [sequence][kv_head], set for each cohort's first */
    uint32_t kernels;
};

/* One queue being scheduled. */
struct schedule {
    int rows, tile, blocks;
    struct unit *units;
    struct piece *pieces;
    struct block_load *heap;
    int num_units, num_pieces;
};

static int ceil_div(int64_t a, int64_t b)
{
    return (int)((a + b - 1) / b);
}

static int group_size(const struct attention_config *c)
{
    return c->q_heads / c->kv_heads;
}

static int first_tile(int tiles, int part, int parts)
{
    return (int)((int64_t)tiles * part / parts);
}

/* Ties keep the readers of the same KV together, so that they run at once and share it in L2. */
static int longest_first(const void *left, const void *right)
{
    const struct piece *a = left, *b = right;
    if (a->section != b->section)
        return a->section - b->section;
    if (a->tiles != b->tiles)
        return b->tiles - a->tiles;
    return a->part != b->part ? a->part - b->part : a->unit - b->unit;
}

static int lighter(const struct block_load *a, const struct block_load *b)
{
    return a->load != b->load ? a->load < b->load : a->block < b->block;
}

static void sift_root(struct block_load *heap, int count)
{
    const struct block_load root = heap[0];
    int at = 0;
    for (int child = 1; child < count; at = child, child = 2 * at + 1) {
        if (child + 1 < count && lighter(&heap[child + 1], &heap[child]))
            child++;
        if (!lighter(&heap[child], &root))
            break;
        heap[at] = heap[child];
    }
    heap[at] = root;
}

/* Splits the units evenly into pieces of at most `cap` tiles and gives each piece a block.
 * Returns the modelled time, or INT64_MAX if the partial results would overflow the workspace. */
static int64_t deal(struct schedule *s, int cap, bool by_section)
{
    int partials = 0;
    s->num_pieces = 0;
    for (int u = 0; u < s->num_units; u++) {
        const int tiles = s->units[u].tiles, parts = ceil_div(tiles, cap);
        if (parts > 1 && (partials += parts) > ATTENTION_PARTS_PER_BLOCK * s->blocks)
            return INT64_MAX;
        for (int p = 0; p < parts; p++) {
            const int length = first_tile(tiles, p + 1, parts) - first_tile(tiles, p, parts);
            const int section = by_section ? s->units[u].section : 0;
            s->pieces[s->num_pieces++] = (struct piece){u, p, parts, length, section, 0};
        }
    }
    qsort(s->pieces, s->num_pieces, sizeof(struct piece), longest_first);

    int64_t longest = 0;
    for (int b = 0; b < s->blocks; b++)
        s->heap[b] = (struct block_load){.block = b};
    for (int i = 0; i < s->num_pieces; i++) {
        s->pieces[i].block = s->heap[0].block;
        s->heap[0].load += s->pieces[i].tiles + ITEM_COST;
        if (s->heap[0].load > longest)
            longest = s->heap[0].load;
        sift_root(s->heap, s->blocks);
    }
    return longest + (partials ? MERGE_COST + partials / s->blocks : 0);
}

/* Leaves a good schedule in s->pieces. In order of preference: one section of the KV at a time,
 * plain longest first, then ever finer splits around a block's fair share. */
static void choose_schedule(struct schedule *s)
{
    static const int eighths_of_share[] = {16, 12, 10, 9, 8, 4, 3, 2};
    int64_t tiles = 0;
    for (int u = 0; u < s->num_units; u++)
        tiles += s->units[u].tiles;
    const int64_t share = ceil_div(tiles, s->blocks);
    const int64_t ideal = ceil_div(tiles + (int64_t)ITEM_COST * s->num_units, s->blocks);
    const int64_t good_enough = ideal + ideal / 16 + MERGE_COST + ITEM_COST;
    if (deal(s, INT_MAX, true) <= ideal + ideal / 64)
        return;

    int best_cap = INT_MAX;
    int64_t best = deal(s, best_cap, false);
    if (best <= good_enough)
        return;
    for (size_t i = 0; i < COUNT(eighths_of_share); i++) {
        const int cap = ceil_div(share * eighths_of_share[i], 8);
        const int64_t time = deal(s, cap, false);
        if (time <= good_enough)
            return;
        if (time < best)
            best = time, best_cap = cap;
    }
    deal(s, best_cap, false);
}

/* Adds an item to the end of a block's list. */
static void append(struct builder *b, enum attention_queue queue, int block,
                   struct attention_item item)
{
    const int first = attention_queue_begin(b->config, queue) + block;
    int at = first;
    if (b->items[first].rows)
        at = b->items[b->tails[first]].next = b->count++;
    b->items[at] = item;
    b->tails[first] = at;
    b->kernels |= 1u << queue;
}

static struct shared_parts *shared_parts_of(const struct builder *b, const struct unit *u)
{
    return &b->shared[u->member->first * b->config->kv_heads + u->item.kv_head];
}

static void add_merges(struct builder *b, const struct unit *u)
{
    struct attention_item merge = u->item;
    merge.parts = u->parts;
    merge.part_stride = u->item.rows;
    merge.shared.parts = 0;
    if (u->member->prefix) {
        const struct shared_parts *shared = shared_parts_of(b, u);
        const int place = (int)(u->member - b->members) - u->member->first;
        merge.shared.partial = shared->partial + place * group_size(b->config);
        merge.shared.parts = shared->parts;
        merge.shared.part_stride = shared->rows;
    }
    const int step =
        u->parts <= ATTENTION_FEW_PARTS ? ATTENTION_MERGE_ROWS_FEW_PARTS : ATTENTION_MERGE_ROWS;
    for (int row = 0; row < u->item.rows; row += step) {
        merge.rows = MIN(step, u->item.rows - row);
        merge.row_begin = u->item.row_begin + row;
        merge.partial = u->item.partial + row;
        append(b, ATTENTION_MERGE, b->merges++ % attention_queue_blocks(b->config, ATTENTION_MERGE),
               merge);
    }
}

/* Reserves a unit's workspace rows. A cohort's are merged along with those of its members. */
static void reserve_parts(struct builder *b, enum attention_queue queue, struct unit *u, int parts)
{
    u->parts = parts;
    u->item.partial = b->partial_rows;
    b->partial_rows += parts * u->item.rows;
    if (u->member->prefix && queue == ATTENTION_WIDE)
        *shared_parts_of(b, u) = (struct shared_parts){u->item.partial, parts, u->item.rows};
    else
        add_merges(b, u);
}

static void emit(struct builder *b, enum attention_queue queue, struct schedule *s)
{
    for (int i = 0; i < s->num_pieces; i++) {
        const struct piece *p = &s->pieces[i];
        struct unit *u = &s->units[p->unit];
        if ((p->parts > 1 || u->member->prefix) && u->item.partial < 0)
            reserve_parts(b, queue, u, p->parts);
        struct attention_item item = u->item;
        item.kv_begin += first_tile(u->tiles, p->part, p->parts) * s->tile;
        item.kv_end = MIN(item.kv_end, item.kv_begin + p->tiles * s->tile);
        item.partial += p->part * item.rows;
        append(b, queue, p->block, item);
    }
}

static enum attention_queue queue_of(const struct attention_config *c,
                                     const struct attention_sequence *seq)
{
    return seq->q_len * group_size(c) <= ATTENTION_NARROW_ROWS ? ATTENTION_NARROW : ATTENTION_WIDE;
}

static void cut_units(struct schedule *s, const struct builder *b, enum attention_queue queue,
                      const struct attention_sequence *seqs, int count)
{
    const struct attention_config *c = b->config;
    const int group = group_size(c);
    int64_t kv_bytes = 0;
    s->num_units = 0;
    for (int i = 0, q_begin = 0; i < count; q_begin += seqs[i++].q_len) {
        const struct attention_sequence *seq = &seqs[i];
        const struct cohort_member *member = &b->members[i];
        const bool together = queue == ATTENTION_WIDE && member->prefix && member->first == i;
        if (queue_of(c, seq) != queue && !together)
            continue;
        const int rows = (together ? member->size : seq->q_len) * group;
        const int prefix = together ? member->prefix : seq->kv_len - seq->q_len;
        const int kv_begin = together ? 0 : member->prefix;
        const int kv_end = together ? member->prefix : seq->kv_len;
        for (int head = 0; head < c->kv_heads; head++) {
            for (int row = 0; row < rows; row += s->rows) {
                const int row_end = MIN(rows, row + s->rows);
                const int pages = ceil_div(prefix + ceil_div(row_end, group), PAGE_TOKENS);
                struct unit *u = &s->units[s->num_units++];
                u->item = (struct attention_item){.rows = row_end - row,
                                                  .row_begin = row,
                                                  .q_begin = q_begin,
                                                  .kv_head = head,
                                                  .kv_begin = kv_begin,
                                                  .kv_end = MIN(kv_end, pages * PAGE_TOKENS),
                                                  .page_begin = seq->page_begin,
                                                  .prefix = prefix,
                                                  .partial = -1};
                u->tiles = ceil_div(u->item.kv_end - kv_begin, s->tile);
                u->section = (int)(kv_bytes / SECTION_BYTES);
                u->member = member;
            }
            kv_bytes += (int64_t)(kv_end - kv_begin) * c->head_dim * 4;
        }
    }
}

static size_t max_units(const struct attention_config *c, int sequences, int q_tokens)
{
    return (size_t)c->kv_heads *
           ((size_t)q_tokens * group_size(c) / ATTENTION_WIDE_ROWS + sequences);
}

/* Bounds the pieces of split units; each such unit has at least two. */
static size_t max_parts(const struct attention_config *c)
{
    return (size_t)ATTENTION_PARTS_PER_BLOCK * attention_queue_begin(c, ATTENTION_MERGE);
}

size_t attention_plan_bytes(const struct attention_config *c, int max_sequences, int max_q_tokens)
{
    const size_t merges = max_parts(c) / 2 * (ATTENTION_WIDE_ROWS / ATTENTION_MERGE_ROWS);
    /* A member of a cohort adds a merge, and less than one wide item. */
    const size_t for_cohorts = 2 * (size_t)max_sequences * c->kv_heads;
    return sizeof(struct attention_item) *
           (attention_queue_begin(c, ATTENTION_QUEUES) + max_units(c, max_sequences, max_q_tokens) +
            max_parts(c) + merges + for_cohorts);
}

size_t attention_workspace_bytes(const struct attention_config *c)
{
    return sizeof(float) * attention_workspace_rows(c) * (c->head_dim + 1);
}

int attention_check_heads(int q_heads, int kv_heads, int head_dim, struct error *error)
{
    if (head_dim != 64 && head_dim != 128)
        return error_set(error, "head_dim is %d, and the GPU kernels take 64 or 128", head_dim);
    if (kv_heads < 1 || q_heads < kv_heads || q_heads % kv_heads ||
        q_heads / kv_heads > ATTENTION_GROUP_MAX)
        return error_set(error,
                         "%d attention heads share %d KV heads, and the GPU kernels take equal "
                         "groups of up to %d",
                         q_heads, kv_heads, ATTENTION_GROUP_MAX);
    return 0;
}

int attention_plan(const struct attention_config *c, const struct attention_sequence *seqs,
                   int count, void *plan, size_t capacity, struct attention_plan_info *info,
                   struct error *error)
{
    int64_t q_tokens = 0;
    for (int i = 0; i < count; i++) {
        const struct attention_sequence *seq = &seqs[i];
        q_tokens += seq->q_len;
        if (seq->q_len < 1 || seq->kv_len < seq->q_len || seq->kv_len > MAX_KV_LEN ||
            seq->page_begin < 0 || q_tokens * group_size(c) > MAX_ROWS)
            return error_set(error, "attention cannot take %d new tokens of %d in sequence %d",
                             seq->q_len, seq->kv_len, i);
    }
    if (capacity < attention_plan_bytes(c, count, (int)q_tokens))
        return error_set(error, "the attention plan does not fit in %zu bytes", capacity);

    const int blocks = attention_queue_begin(c, ATTENTION_QUEUES);
    const size_t units = max_units(c, count, (int)q_tokens) + 1;
    struct cohort_member *members = malloc((count + 1) * sizeof *members);
    struct builder b = {.config = c,
                        .items = plan,
                        .tails = malloc(blocks * sizeof(int)),
                        .count = blocks,
                        .members = members,
                        .shared = calloc(units, sizeof(struct shared_parts))};
    struct schedule s = {.units = malloc(units * sizeof(struct unit)),
                         .pieces = malloc((units + max_parts(c)) * sizeof(struct piece)),
                         .heap = malloc(blocks * sizeof(struct block_load))};
    const bool allocated = s.units && s.pieces && s.heap && b.tails && members && b.shared;
    if (allocated) {
        cohorts_form(c, seqs, count, members);
        memset(plan, 0, blocks * sizeof(struct attention_item));
        for (enum attention_queue queue = ATTENTION_WIDE; queue < ATTENTION_MERGE; queue++) {
            s.rows = queue == ATTENTION_WIDE ? ATTENTION_WIDE_ROWS : ATTENTION_NARROW_ROWS;
            s.tile = queue == ATTENTION_WIDE && c->hopper ? ATTENTION_HOPPER_TILE
                                                          : ATTENTION_PORTABLE_TILE;
            s.blocks = attention_queue_blocks(c, queue);
            cut_units(&s, &b, queue, seqs, count);
            choose_schedule(&s);
            emit(&b, queue, &s);
        }
        *info = (struct attention_plan_info){.bytes = b.count * sizeof(struct attention_item),
                                             .kernels = b.kernels};
    }
    free(s.units);
    free(s.pieces);
    free(s.heap);
    free(b.tails);
    free(b.shared);
    free(members);
    return allocated ? 0 : error_set(error, "out of memory for the attention plan");
}
