/* The settings that can change while the router runs: workers, keys and certificates. */
#pragma once

#include "router/router.h"

/* Puts those of `config` into effect: all of them, or on failure none. On the control thread. */
int reload_apply(struct router *router, const struct config *config, struct error *error);

/* For `--check-config`: reads the settings that a start reads only as it opens their sockets. */
int reload_check_rest(const struct config *config, struct error *error);

/* Takes an engine and its ranks out of the fleet. reload_tidy() frees them. */
void reload_retire(struct router *router, struct upstream *worker);

/* Reads the settings again, as on SIGHUP, and logs the result. */
void reload_from_sources(struct router *router);

/* Call at each tick. Takes out the workers that are no longer listed, and frees those that nothing
 * uses any more. */
void reload_tidy(struct router *router);
