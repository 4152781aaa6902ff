/* The verbs of warmpath-bench. Each takes the arguments from its own name on, and returns the exit
 * status. */
#pragma once

int verb_burst(int argc, char **argv);
int verb_replay(int argc, char **argv);
int verb_decisions(int argc, char **argv);
int verb_eviction(int argc, char **argv);
