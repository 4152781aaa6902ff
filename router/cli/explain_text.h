/* What kind of change lies between two texts. No I/O. */
#pragma once

#include "router/cli/explain_cause.h"

struct text_change {
    enum cause cause; /* CAUSE_OTHER if it is none of the usual */
    size_t same_head_bytes;
};

struct text_change text_compare(struct str now, struct str earlier);
