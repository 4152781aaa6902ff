/* The verbs of warmpath-bench. Each takes the arguments from its own name on, and returns the exit
 * status. */
#pragma once

#include <stdio.h>

#include "common/error.h"

enum { VERB_FAILED = 1, VERB_BAD_USAGE = 2 };

static inline void verb_complain(const struct error *error)
{
    fprintf(stderr, "warmpath-bench: %s\n", error->message);
}

int verb_burst(int argc, char **argv);
int verb_replay(int argc, char **argv);
int verb_decisions(int argc, char **argv);
int verb_eviction(int argc, char **argv);
