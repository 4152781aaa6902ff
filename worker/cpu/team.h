/* Threads that share out the tasks of one job at a time.
 *
 * The caller works too, and waits only for tasks that were started, never for a thread to turn up:
 * on cores shared with other programs, a helper that is not running holds nobody back. */
#pragma once

#include "common/error.h"

struct team;

/* `thread` is below the team's size, and no two running tasks have the same one. */
typedef void team_task(void *context, uint32_t index, uint32_t thread);

/* `threads` counts the caller. Null with `error` set. */
struct team *team_new(uint32_t threads, struct error *error);
void team_free(struct team *team);

/* Runs tasks 0 to count - 1, started in that order, and returns when all are done. */
void team_run(struct team *team, team_task *task, void *context, uint32_t count);
