/* The control thread: probes, address resolution, the claim to the VIP, signals and the admin port.
 * It owns the roster, and reaches the lanes only through plans and rings. */
#pragma once

#include "router/director/dpdk/lanes.h"
#include "router/director/settings.h"

struct control;

/* Borrows all for its life; the command line is read again on SIGHUP. Null on failure. */
struct control *control_new(const struct settings *settings, int argc, char **argv,
                            struct lanes *lanes, struct error *error);

/* A thread's body, given the control. On SIGTERM or SIGINT it stops the lanes, and returns. */
void *control_run(void *argument);

/* Writes the --state file, if there is one. Call it once the thread and the lanes have ended. */
int control_leave_state(const struct control *control, struct error *error);

void control_free(struct control *control);
