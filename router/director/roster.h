/* The backends, what is known of each, and the plan that follows. No I/O; one thread owns it.
 *
 * A backend's number is its index here, and is what flows hold. One that leaves keeps its number
 * and MAC, for its open flows, until the number is the longest unused and a newcomer needs it. */
#pragma once

#include "router/director/neighbour.h"
#include "router/director/plan.h"

enum backend_health { BACKEND_UNKNOWN, BACKEND_READY, BACKEND_NOT_READY, BACKEND_UNREACHABLE };

struct backend {
    struct ip_address ip;
    struct mac mac;
    bool is_listed, has_mac;
    bool missed_probe;
    enum backend_health health;
    uint64_t last_listing; /* 0 if the number has never been used */
};

/* A zeroed one is empty. */
struct roster {
    struct backend backends[FLOWS_BACKENDS];
    uint64_t listings;
    int64_t first_heard_us;
};

/* `ips` are distinct, and at most MAGLEV_MEMBERS_MAX. */
void roster_list(struct roster *roster, const struct ip_address *ips, size_t count);

/* Each returns whether anything changed. `status` is HTTP's, or negative if there was no answer. */
bool roster_hear(struct roster *roster, const struct sighting *sighting, int64_t now_us);
bool backend_take_probe(struct backend *backend, int status);

static inline bool backend_takes_flows(const struct backend *backend)
{
    return backend->is_listed && backend->has_mac && backend->health == BACKEND_READY;
}

bool roster_takes_flows(const struct roster *roster);

/* Whether it knows enough to choose as a running director does. A table made sooner would send open
 * flows to the wrong backends, which would reset them. */
bool roster_is_complete(const struct roster *roster, int64_t now_us);

/* The listed backend that has this MAC, or null. */
const struct backend *roster_find_mac(const struct roster *roster, const struct mac *mac);

/* Writes all but `holds_vip`. */
void roster_write_plan(const struct roster *roster, struct plan *plan);
