/* The real routing core as a balancer. It sees only what it would see live: first tokens, the usage
 * in replies, a scrape of each worker every 50 ms, and other routers' news as sharing through Redis
 * gives it. */
#pragma once

#include "bench/balancer.h"

/* Null when out of memory. */
struct balancer *routers_new(const struct balancer_setup *setup, enum route_policy policy);
