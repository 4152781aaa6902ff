/* One address of one worker, as discovery found it. A list of them is kept in a `struct buf`. */
#pragma once

#include <netinet/in.h>

#include "common/buf.h"

/* Of two reports of one pod, the later state here counts. */
enum member_state { MEMBER_UNREADY, MEMBER_READY, MEMBER_TERMINATING };

enum ip_family { IP_FAMILY_4, IP_FAMILY_6 };

struct member {
    uint64_t identity;              /* the same on every router, and for each address of a pod */
    char address[INET6_ADDRSTRLEN]; /* as inet_ntop() spells it */
    uint16_t port;
    bool is_secure;
    enum member_state state;
};

static inline enum ip_family member_family(const struct member *member)
{
    return strchr(member->address, ':') ? IP_FAMILY_6 : IP_FAMILY_4;
}

static inline size_t members_count(const struct buf *members)
{
    return members->len / sizeof(struct member);
}

static inline struct member *members_of(const struct buf *members)
{
    return (struct member *)members->data;
}

/* Sets the identity from the port and `pod_uid`, or without one from the port and the address. */
void member_identify(struct member *member, struct str pod_uid);

/* Puts the addresses of each worker side by side, the preferred one first and all in one state, and
 * drops terminating workers. The result does not depend on the order that they came in. */
void members_settle(struct buf *members, enum ip_family preferred);
