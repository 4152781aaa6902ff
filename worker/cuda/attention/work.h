/* The plan's format, shared by the host planner and the kernels.
 *
 * A "row" is one (new token, query head) pair under one KV head: row = token * group + head within
 * the group. Packing rows this way reads K and V once per GQA group, whatever its size.
 *
 * A "cohort" is a run of decoding sequences that start with the same pages. Its rows read that
 * prefix together, as one wide item does; each member reads the rest alone, and a merge joins them.
 *
 * A plan is an array of items. Each queue is served by one kernel with a fixed
 * grid; block b starts at item attention_queue_begin(queue) + b and follows `next`. */
#pragma once

#include "worker/cuda/attention/attention.h"

enum attention_queue { ATTENTION_WIDE, ATTENTION_NARROW, ATTENTION_MERGE, ATTENTION_QUEUES };

enum {
    ATTENTION_WIDE_ROWS = 128,           /* rows of a prefill item */
    ATTENTION_NARROW_ROWS = 16,          /* rows of a decode item */
    ATTENTION_MERGE_ROWS = 16,           /* rows of a merge item */
    ATTENTION_MERGE_ROWS_FEW_PARTS = 64, /* the same, with at most ATTENTION_FEW_PARTS */
    ATTENTION_FEW_PARTS = 4,
    ATTENTION_HOPPER_TILE = 128, /* KV tokens per step */
    ATTENTION_PORTABLE_TILE = 64,
    ATTENTION_PARTS_PER_BLOCK = 4,     /* bounds the workspace, */
    ATTENTION_COHORT_ROWS_MAX = 16384, /* as does this limit on all the cohorts of a batch */
};

struct attention_item {
    int32_t rows;      /* 0: this block has no work */
    int32_t row_begin; /* within the sequence */
    int32_t q_begin;   /* the sequence's first token in q and out */
    int32_t kv_head;
    union {
        struct {
            int32_t kv_begin; /* a multiple of the tile */
            int32_t kv_end;   /* a multiple of 16, or the sequence's kv_len */
            int32_t page_begin;
            int32_t prefix; /* kv_len - q_len */
        };
        struct {
            int32_t partial, parts, part_stride;
        } shared; /* merge only: further partial results, from the prefix of a cohort */
    };
    int32_t partial;     /* first workspace row, or -1 to write `out` directly */
    int32_t next;        /* 0: the block's last item */
    int32_t parts;       /* merge only: how many partial results, */
    int32_t part_stride; /* and the workspace rows between them */
};

static inline int attention_queue_blocks(const struct attention_config *c,
                                         enum attention_queue queue)
{
    const int portable = queue == ATTENTION_NARROW || (queue == ATTENTION_WIDE && !c->hopper);
    return (portable ? 2 : 1) * c->sm_count;
}

static inline int attention_queue_begin(const struct attention_config *c,
                                        enum attention_queue queue)
{
    int begin = 0;
    for (int q = 0; q < (int)queue; q++)
        begin += attention_queue_blocks(c, (enum attention_queue)q);
    return begin;
}

/* The workspace is float[rows][head_dim] of partial outputs, then float[rows] of log2 sums. */
static inline int attention_workspace_rows(const struct attention_config *c)
{
    return ATTENTION_PARTS_PER_BLOCK *
               (attention_queue_blocks(c, ATTENTION_WIDE) * ATTENTION_WIDE_ROWS +
                attention_queue_blocks(c, ATTENTION_NARROW) * ATTENTION_NARROW_ROWS) +
           2 * ATTENTION_COHORT_ROWS_MAX;
}
