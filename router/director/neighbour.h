/* ARP (RFC 826) and IPv6 neighbour discovery (RFC 4861), without I/O. */
#pragma once

#include "router/director/outcome.h"
#include "router/director/site.h"

/* A neighbour's word that it has this address. */
struct sighting {
    struct ip_address ip;
    struct mac mac;
};

/* Each takes a whole frame that is addressed to us or to a group. OUTCOME_ANSWERED has turned it
 * into the answer, and OUTCOME_HEARD has filled `sighting`. */
enum outcome neighbour_take_arp(const struct site *site, bool holds_vip, struct frame *frame,
                                struct sighting *sighting);
/* The caller has checked the IPv6 header's length and the ICMPv6 checksum. */
enum outcome neighbour_take_icmp6(const struct site *site, bool holds_vip, struct frame *frame,
                                  struct sighting *sighting);

/* Each writes a frame: a question who has `target`, or word to all that the VIP is here. */
void neighbour_ask(const struct site *site, const struct ip_address *target, struct frame *frame);
void neighbour_announce(const struct site *site, struct frame *frame);
