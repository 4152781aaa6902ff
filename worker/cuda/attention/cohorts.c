/* Dynamic programming over the batch: the best grouping of the sequences up to each one. */
#include "worker/cuda/attention/cohorts.h"

/* Costs, in the time that one sequence takes to read a tile alone. */
enum {
    TILE = ATTENTION_HOPPER_TILE, /* a multiple of the other */
    WIDE_TILE_COST = 2,
    MEMBER_COST = 1, /* its partial results and their merge */
    LAUNCH_COST = 3, /* of the wide kernel, on every multiprocessor */
};

/* Leaves in members[last] the cohort that best ends there, and the gain of all up to it. */
static void end_cohort_at(const struct attention_sequence *seqs, int last, int size_max,
                          struct cohort_member *members)
{
    struct cohort_member best = {
        .first = last, .size = 1, .gain = last ? members[last - 1].gain : 0};
    int common = seqs[last].q_len == 1 ? seqs[last].kv_len - 1 : 0;
    for (int first = last - 1, size = 2; first >= 0 && size <= size_max; first--, size++) {
        common = MIN(common, (int64_t)seqs[first + 1].same_pages * PAGE_TOKENS);
        common = MIN(common, seqs[first].kv_len - 1);
        if (common < TILE || seqs[first].q_len != 1)
            break;
        int64_t gain = (first ? members[first - 1].gain : 0) +
                       (int64_t)(size - WIDE_TILE_COST) * (common / TILE) - size * MEMBER_COST;
        if (gain > best.gain)
            best = (struct cohort_member){common / TILE * TILE, first, size, gain};
    }
    members[last] = best;
}

void cohorts_form(const struct attention_config *config, const struct attention_sequence *sequences,
                  int count, struct cohort_member *members)
{
    int group = config->q_heads / config->kv_heads;
    int size_max = group <= ATTENTION_NARROW_ROWS ? ATTENTION_WIDE_ROWS / group : 1;
    int end = MIN(count, ATTENTION_COHORT_ROWS_MAX / config->q_heads);
    for (int last = 0; last < end; last++)
        end_cohort_at(sequences, last, size_max, members);
    if (end && members[end - 1].gain * config->kv_heads < LAUNCH_COST * config->sm_count)
        end = 0;

    for (int i = end; i < count; i++)
        members[i] = (struct cohort_member){.first = i, .size = 1};
    for (int last = end - 1; last >= 0; last = members[last].first - 1)
        for (int i = members[last].first; i < last; i++)
            members[i] = members[last];
}
