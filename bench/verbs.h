/* The verbs of warmpath-bench. Each takes the arguments from its own name on, and returns the exit
 * status. */
#pragma once

#include <stdio.h>

#include "common/options.h"

enum { VERB_FAILED = 1, VERB_BAD_USAGE = 2 };

int verb_burst(int argc, char **argv);
int verb_replay(int argc, char **argv);
int verb_turns(int argc, char **argv);
int verb_decisions(int argc, char **argv);
int verb_eviction(int argc, char **argv);
int verb_kernels(int argc, char **argv);
int verb_overhead(int argc, char **argv);

void verb_complain(const struct error *error);

/* Marks the `names` that a repeated `flag` has listed, or all of them if it was not given. */
int verb_select(const struct option_list *list, const char *const *names, const char *flag,
                bool *selected, struct error *error);
