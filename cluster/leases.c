#include "cluster/leases.h"

void leases_renew(struct leases *leases, uint64_t router, const struct shared_load *loads,
                  size_t count, int64_t now_us)
{
    size_t i = 0;
    while (i < leases->count && leases->items[i].router != router)
        i++;
    if (i == LEASES_MAX)
        return;
    if (i == leases->count)
        leases->items[leases->count++] = (struct lease){.router = router};
    struct lease *lease = &leases->items[i];
    lease->renewed_us = now_us;
    buf_clear(&lease->loads);
    buf_append(&lease->loads, loads, count * sizeof *loads);
}

bool leases_expire(struct leases *leases, int64_t now_us)
{
    size_t before = leases->count;
    for (size_t i = leases->count; i--;) {
        if (now_us - leases->items[i].renewed_us > LEASE_US) {
            buf_free(&leases->items[i].loads);
            leases->items[i] = leases->items[--leases->count];
        }
    }
    return leases->count != before;
}
