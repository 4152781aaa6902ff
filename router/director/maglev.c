#include "router/director/maglev.h"

#include <assert.h>
#include <stdlib.h>
#include <xxhash.h>

static int by_ip(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct ip_address));
}

void maglev_fill(struct maglev *table, struct maglev_member *members, size_t count)
{
    assert(count <= MAGLEV_MEMBERS_MAX);
    memset(table->backends, 0xff, sizeof table->backends);
    if (!count)
        return;
    qsort(members, count, sizeof *members, by_ip);

    uint32_t next[MAGLEV_MEMBERS_MAX], stride[MAGLEV_MEMBERS_MAX];
    for (size_t i = 0; i < count; i++) {
        XXH128_hash_t hash = XXH3_128bits(&members[i].ip, sizeof members[i].ip);
        next[i] = hash.low64 % MAGLEV_ENTRIES;
        stride[i] = hash.high64 % (MAGLEV_ENTRIES - 1) + 1;
    }
    /* In turn, each takes the first entry of its own order that is still free. */
    for (size_t taken = 0; taken < MAGLEV_ENTRIES; taken++) {
        size_t i = taken % count;
        while (table->backends[next[i]] != MAGLEV_NOBODY)
            next[i] = (next[i] + stride[i]) % MAGLEV_ENTRIES;
        table->backends[next[i]] = members[i].backend;
    }
}

uint16_t maglev_choose(const struct maglev *table, const struct ip_address *client, uint16_t port)
{
    uint64_t hash = XXH3_64bits_withSeed(client, sizeof *client, ntohs(port));
    return table->backends[hash % MAGLEV_ENTRIES];
}
