/* Maglev hashing (Eisenbud and others, NSDI 2016): a table that backends share evenly, and in which
 * few entries change owner when one comes or goes. */
#pragma once

#include "router/director/frame.h"

enum {
    MAGLEV_ENTRIES = 65537,   /* a prime, so that every stride reaches every entry */
    MAGLEV_MEMBERS_MAX = 256, /* each then has at least 256 entries, so shares differ by 0.4% */
    MAGLEV_NOBODY = UINT16_MAX,
};

struct maglev_member {
    struct ip_address ip;
    uint16_t backend; /* what its entries hold */
};

struct maglev {
    uint16_t backends[MAGLEV_ENTRIES];
};

/* Which IP owns an entry depends on the set of IPs alone. Sorts `members`. */
void maglev_fill(struct maglev *table, struct maglev_member *members, size_t count);

/* The same in every director. MAGLEV_NOBODY if the table has no members. */
uint16_t maglev_choose(const struct maglev *table, const struct ip_address *client, uint16_t port);
