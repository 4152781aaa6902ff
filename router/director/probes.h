/* Asks each listed backend's /readyz over the host's own network, and tells the roster. */
#pragma once

#include "proto/http_get.h"
#include "router/director/roster.h"
#include "router/director/settings.h"

struct probes;

/* Borrows all for its life. `on_change` is told when a backend's health changes. Null when out of
 * memory. */
struct probes *probes_new(uv_loop_t *loop, const struct settings *settings, struct roster *roster,
                          void (*on_change)(void *context, struct backend *backend), void *context);

/* Starts those that are due, and ends those of backends that have left. Call it after each listing
 * too, before the loop runs again. */
void probes_tick(struct probes *probes, int64_t now_us);

/* Let the loop run dry between the two. */
void probes_close(struct probes *probes);
void probes_free(struct probes *probes);
