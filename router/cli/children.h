/* The programs that `warmpath up` runs. None outlives it, even if it is killed. */
#pragma once

#include <sys/types.h>

#include "common/error.h"

enum { CHILDREN_MAX = 65 };

struct children {
    struct child {
        pid_t pid; /* 0 once it has ended */
        const char *program;
    } items[CHILDREN_MAX];
    size_t count;
};

/* From here on SIGINT, SIGTERM and SIGHUP only make children_interrupted() true. */
void children_catch_signals(void);
bool children_interrupted(void);

/* Runs argv[0] from the folder of this program. `argv` ends in null. */
int children_start(struct children *children, const char *const *argv, struct error *error);

/* Sleeps briefly. Fails on an interruption, or if a child has ended. */
int children_watch(struct children *children, struct error *error);

/* Asks each to stop, and kills those that have not within a few seconds. */
void children_stop(struct children *children);
