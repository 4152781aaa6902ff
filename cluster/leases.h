/* Other routers' load, each on a lease, so that a dead router's load expires. No I/O. */
#pragma once

#include "cluster/records.h"

constexpr int64_t LEASE_US = 2 * SECOND_US;
enum { LEASES_MAX = 256 };

struct lease {
    uint64_t router;
    int64_t renewed_us;
    struct buf loads; /* of struct shared_load */
};

/* A zeroed one is empty. */
struct leases {
    struct lease items[LEASES_MAX];
    size_t count;
};

void leases_renew(struct leases *leases, uint64_t router, const struct shared_load *loads,
                  size_t count, int64_t now_us);
/* Returns whether any has ended. INT64_MAX ends all, which frees them. */
bool leases_expire(struct leases *leases, int64_t now_us);
