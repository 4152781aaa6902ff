/* The admin port, served by the control thread so that busy lanes cannot fail a liveness check. */
#pragma once

#include "router/router.h"

/* Sets `router->admin`. */
int admin_start(struct router *router, struct error *error);
