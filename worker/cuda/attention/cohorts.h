/* Finds the decoding sequences that gain by reading a common prefix together. */
#pragma once

#include "worker/cuda/attention/work.h"

struct cohort_member {
    int prefix;      /* the tokens read together, in whole tiles; 0 outside a cohort */
    int first, size; /* the cohort's sequences */
    int64_t gain;    /* private */
};

/* Fills a member for each sequence. A cohort's rows fit in one wide item, and every member has
 * tokens after the prefix. */
void cohorts_form(const struct attention_config *config, const struct attention_sequence *sequences,
                  int count, struct cohort_member *members);
