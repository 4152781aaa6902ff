/* What is wrong with a fleet, from its router's /workers page. No I/O. */
#pragma once

#include "common/jread.h"

/* The same finding on several workers is one. All its text is safe for a terminal. */
struct finding {
    bool is_problem; /* or only worth knowing */
    struct buf what;
    const char *fix;  /* null if `what` has it */
    struct buf where; /* the first few addresses */
    size_t worker_count;
};

enum { FINDINGS_MAX = 64, FINDING_WORKERS_SHOWN = 4 };

/* Zero it first. */
struct findings {
    struct finding items[FINDINGS_MAX];
    size_t count;
    bool overflowed;
};

void findings_gather(struct findings *findings, const struct jvalue *page);
void findings_free(struct findings *findings);
