/* A director's own addresses on its segment. Fixed once it has started. */
#pragma once

#include "router/director/frame.h"

struct site {
    bool is_v6;
    uint16_t port; /* big-endian */
    struct ip_address vip;
    struct ip_address address; /* the sender of its ARP requests and neighbour solicitations */
    struct mac vip_mac, address_mac;
};

/* Returns `text`. */
static inline const char *site_format_ip(const struct site *site, const struct ip_address *ip,
                                         char text[INET6_ADDRSTRLEN])
{
    return inet_ntop(site->is_v6 ? AF_INET6 : AF_INET, ip, text, INET6_ADDRSTRLEN);
}
