#include "router/director/neighbour.h"

#include <net/if_arp.h>
#include <netinet/icmp6.h>

enum {
    DISCOVERY_HOPS = 255, /* any other number means that a router has passed it on */
    OPTION_UNIT_BYTES = 8,
    ADVERT_SOLICITED = 0x40,
    ADVERT_OVERRIDE = 0x20,
};

struct ON_WIRE arp_frame {
    struct ethernet ethernet;
    uint8_t kinds[6];
    uint16_t operation;
    struct mac sender_mac;
    uint8_t sender[4];
    struct mac target_mac;
    uint8_t target[4];
};

struct ON_WIRE discovery_frame {
    struct ethernet ethernet;
    struct ipv6 ip;
    struct icmp_header icmp;
    struct ip_address target;
    struct ON_WIRE discovery_option {
        uint8_t type, units;
        struct mac mac;
    } option; /* one that is received has any number */
};

/* Hardware and protocol, then the lengths of their addresses. */
static const uint8_t ethernet_and_ipv4[] = {0, ARPHRD_ETHER, ETH_P_IP >> 8, 0, ETH_ALEN, 4};
static const struct ip_address unspecified;
static const struct sighting broadcast = {.mac = {{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}}};
static const struct sighting all_nodes = {{{0xff, 2, [15] = 1}}, {{0x33, 0x33, [5] = 1}}};

/* False if `ip` is not ours to answer for. */
static bool find_own(const struct site *site, bool holds_vip, struct ip_address ip,
                     struct sighting *own)
{
    bool is_vip = ip_equal(&ip, &site->vip);
    *own = (struct sighting){ip, is_vip ? site->vip_mac : site->address_mac};
    return is_vip ? holds_vip : ip_equal(&ip, &site->address);
}

static void write_arp(struct frame *frame, uint16_t operation, struct sighting from,
                      struct sighting to)
{
    struct arp_frame arp = {.ethernet = {to.mac, from.mac, htons(ETH_P_ARP)},
                            .operation = htons(operation),
                            .sender_mac = from.mac};
    memcpy(arp.kinds, ethernet_and_ipv4, sizeof arp.kinds);
    memcpy(arp.sender, &from.ip, sizeof arp.sender);
    memcpy(arp.target, &to.ip, sizeof arp.target);
    if (operation == ARPOP_REPLY)
        arp.target_mac = to.mac;
    frame->len = ETH_ZLEN;
    memset(frame->data, 0, frame->len);
    memcpy(frame->data, &arp, sizeof arp);
}

static void write_discovery(struct frame *frame, struct icmp_header icmp, struct sighting from,
                            struct sighting to, struct ip_address target)
{
    struct discovery_frame *message = (void *)frame->data;
    bool asks = icmp.type == ND_NEIGHBOR_SOLICIT;
    *message = (struct discovery_frame){
        .ethernet = {to.mac, from.mac, htons(ETH_P_IPV6)},
        .ip = {.version_and_class = 6 << 4,
               .payload_len = htons(sizeof *message - offsetof(struct discovery_frame, icmp)),
               .protocol = IPPROTO_ICMPV6,
               .hops = DISCOVERY_HOPS,
               .source = from.ip,
               .destination = to.ip},
        .icmp = icmp,
        .target = target,
        .option = {asks ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR, 1, from.mac}};
    message->icmp.checksum = checksum_field(checksum_sum_v6(&message->ip));
    frame->len = sizeof *message;
}

static void write_advert(struct frame *frame, struct sighting own, struct sighting to)
{
    uint8_t flags = ADVERT_OVERRIDE | (mac_is_group(&to.mac) ? 0 : ADVERT_SOLICITED);
    write_discovery(frame, (struct icmp_header){ND_NEIGHBOR_ADVERT, .rest = {flags}}, own, to,
                    own.ip);
}

enum outcome neighbour_take_arp(const struct site *site, bool holds_vip, struct frame *frame,
                                struct sighting *sighting)
{
    const struct arp_frame *arp = (const void *)frame->data;
    if (frame->len < sizeof *arp)
        return OUTCOME_TRUNCATED;
    uint16_t operation = ntohs(arp->operation);
    if (memcmp(arp->kinds, ethernet_and_ipv4, sizeof arp->kinds) != 0 ||
        (operation != ARPOP_REQUEST && operation != ARPOP_REPLY))
        return OUTCOME_UNSUPPORTED;
    if (mac_is_group(&arp->sender_mac))
        return OUTCOME_MALFORMED;

    struct sighting own, sender = {ip_from_v4(arp->sender), arp->sender_mac};
    struct ip_address target = ip_from_v4(arp->target);
    if (operation == ARPOP_REPLY || ip_equal(&sender.ip, &target)) {
        *sighting = sender;
        return OUTCOME_HEARD;
    }
    if (!find_own(site, holds_vip, target, &own))
        return OUTCOME_NOT_OURS;
    write_arp(frame, ARPOP_REPLY, own, sender);
    return OUTCOME_ANSWERED;
}

/* Leaves `mac` alone if there is no option of that type. False if the options are malformed. */
static bool read_mac_option(const uint8_t *options, size_t len, uint8_t type, struct mac *mac)
{
    while (len >= OPTION_UNIT_BYTES) {
        const struct discovery_option *option = (const void *)options;
        size_t option_len = (size_t)option->units * OPTION_UNIT_BYTES;
        if (!option_len || option_len > len)
            return false;
        if (option->type == type)
            *mac = option->mac;
        options += option_len;
        len -= option_len;
    }
    return !len;
}

enum outcome neighbour_take_icmp6(const struct site *site, bool holds_vip, struct frame *frame,
                                  struct sighting *sighting)
{
    const struct discovery_frame *message = (const void *)frame->data;
    bool asks = message->icmp.type == ND_NEIGHBOR_SOLICIT;
    if (!asks && message->icmp.type != ND_NEIGHBOR_ADVERT)
        return OUTCOME_UNSUPPORTED;
    size_t start = offsetof(struct discovery_frame, option);
    size_t end = offsetof(struct discovery_frame, icmp) + ntohs(message->ip.payload_len);
    struct sighting own, sender = {message->ip.source, message->ethernet.source};
    if (end < start || message->ip.hops != DISCOVERY_HOPS || message->icmp.code ||
        !read_mac_option(frame->data + start, end - start,
                         asks ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR, &sender.mac) ||
        mac_is_group(&sender.mac))
        return OUTCOME_MALFORMED;

    if (!asks) {
        *sighting = (struct sighting){message->target, sender.mac};
        return OUTCOME_HEARD;
    }
    if (!find_own(site, holds_vip, message->target, &own))
        return OUTCOME_NOT_OURS;
    /* A host that checks for a duplicate has no address yet. */
    write_advert(frame, own, ip_equal(&sender.ip, &unspecified) ? all_nodes : sender);
    return OUTCOME_ANSWERED;
}

void neighbour_ask(const struct site *site, const struct ip_address *target, struct frame *frame)
{
    struct sighting own = {site->address, site->address_mac};
    if (!site->is_v6) {
        write_arp(frame, ARPOP_REQUEST, own, (struct sighting){*target, broadcast.mac});
        return;
    }
    /* The solicited-node group, which ends in the target's last three bytes. */
    struct sighting group = {{{0xff, 2, [11] = 1, 0xff}}, {{0x33, 0x33, 0xff}}};
    memcpy(&group.ip.bytes[13], &target->bytes[13], 3);
    memcpy(&group.mac.bytes[3], &target->bytes[13], 3);
    write_discovery(frame, (struct icmp_header){.type = ND_NEIGHBOR_SOLICIT}, own, group, *target);
}

void neighbour_announce(const struct site *site, struct frame *frame)
{
    struct sighting own = {site->vip, site->vip_mac};
    if (site->is_v6)
        write_advert(frame, own, all_nodes);
    else
        write_arp(frame, ARPOP_REQUEST, own, (struct sighting){site->vip, broadcast.mac});
}
