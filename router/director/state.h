/* The file in which a director that stops leaves its flows for its next start. The hash alone would
 * misplace those that opened among other routers, such as one that now drains. */
#pragma once

#include "common/error.h"
#include "router/director/roster.h"

/* Opens or creates the file, and locks it. Returns a descriptor for the caller to close, or -1,
 * also for a file that holds something else. */
int state_open(const char *path, struct error *error);

/* Fills a new table, and gives a zeroed roster the backends' numbers and last MACs; none is listed.
 * An empty file changes nothing. On failure both are left empty. Either way the file is emptied, so
 * that a start after a crash does not find flows that are long out of date. */
int state_take(int file, const struct site *site, struct flows *flows, struct roster *roster,
               struct error *error);

/* Once no lane is running. */
int state_put(int file, const struct site *site, const struct flows *flows,
              const struct roster *roster, struct error *error);
