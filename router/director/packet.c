/* A burst takes two passes, so that its flows' entries are all fetched from memory at once. The
 * first hashes each frame as if it were the usual kind; the second checks, looks up and rewrites.
 */
#include "router/director/packet.h"

#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>

/* So that each family gets a loop of its own, without the other's tests. */
#define INLINED static inline __attribute__((always_inline))
#define RARE static __attribute__((noinline, cold))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

enum { QUOTED_TCP_BYTES = 8 }; /* all that an ICMP error need hold of a TCP header */

/* An IP packet that lies wholly in its frame. */
struct datagram {
    const uint8_t *header, *payload;
    size_t payload_len;
    uint8_t protocol;
};

/* The readers return this for a frame that has passed so far. */
#define PASSED OUTCOME_FORWARDED

static const uint8_t *ip_header(const struct frame *frame)
{
    return frame->data + sizeof(struct ethernet);
}

INLINED bool is_vip(const struct site *site, bool v6, const void *address)
{
    return !memcmp(address, &site->vip, v6 ? sizeof(struct ip_address) : 4);
}

INLINED const uint8_t *source_of(const uint8_t *header, bool v6)
{
    return header + (v6 ? offsetof(struct ipv6, source) : offsetof(struct ipv4, source));
}

INLINED const uint8_t *destination_of(const uint8_t *header, bool v6)
{
    return header + (v6 ? offsetof(struct ipv6, destination) : offsetof(struct ipv4, destination));
}

INLINED uint64_t hash_flow(const struct flows *flows, bool v6, const uint8_t *client, uint16_t port)
{
    return v6 ? flows_hash_v6(flows, (const void *)client, port)
              : flows_hash_v4(flows, client, port);
}

static uint16_t choose(const struct packet_context *context, const uint8_t *client, uint16_t port)
{
    struct ip_address ip =
        context->site.is_v6 ? *(const struct ip_address *)client : ip_from_v4(client);
    return maglev_choose(&context->plan->table, &ip, port);
}

INLINED void address_to(const struct packet_context *context, uint8_t *data, uint16_t backend)
{
    struct ethernet *ethernet = (void *)data;
    ethernet->destination = context->plan->macs[backend];
    ethernet->source = context->site.vip_mac;
}

static size_t ipv4_header_len(const struct ipv4 *ip)
{
    return (size_t)(ip->version_and_words & 15) * 4;
}

INLINED enum outcome read_ipv4(const struct frame *frame, size_t header_len,
                               struct datagram *datagram)
{
    const uint8_t *header = ip_header(frame);
    const struct ipv4 *ip = (const void *)header;
    size_t len = ntohs(ip->len);
    if (UNLIKELY(ip->version_and_words >> 4 != 4 || header_len < sizeof *ip || len < header_len))
        return OUTCOME_MALFORMED;
    if (UNLIKELY(sizeof(struct ethernet) + len > frame->len))
        return OUTCOME_TRUNCATED;
    if (UNLIKELY(!checksum_holds(checksum_sum(ip, header_len))))
        return OUTCOME_MALFORMED;
    if (UNLIKELY(ip->fragment & htons(IP_MF | IP_OFFMASK)))
        return OUTCOME_FRAGMENT;
    *datagram = (struct datagram){header, header + header_len, len - header_len, ip->protocol};
    return PASSED;
}

INLINED enum outcome read_ipv6(const struct frame *frame, struct datagram *datagram)
{
    const uint8_t *header = ip_header(frame);
    const struct ipv6 *ip = (const void *)header;
    size_t payload_len = ntohs(ip->payload_len);
    if (UNLIKELY(ip->version_and_class >> 4 != 6))
        return OUTCOME_MALFORMED;
    if (UNLIKELY(sizeof(struct ethernet) + sizeof *ip + payload_len > frame->len))
        return OUTCOME_TRUNCATED;
    if (UNLIKELY(ip->protocol == IPPROTO_FRAGMENT))
        return OUTCOME_FRAGMENT;
    *datagram = (struct datagram){header, header + sizeof *ip, payload_len, ip->protocol};
    return PASSED;
}

INLINED enum outcome read_tcp(const struct site *site, bool v6, const struct datagram *datagram)
{
    const struct tcp *tcp = (const void *)datagram->payload;
    if (UNLIKELY(!is_vip(site, v6, destination_of(datagram->header, v6))))
        return OUTCOME_NOT_OURS;
    if (UNLIKELY(datagram->protocol != IPPROTO_TCP))
        return OUTCOME_UNSUPPORTED;
    /* The buffer reaches this far even if the frame does not, and then the test fails. */
    size_t header_len = (size_t)(tcp->words >> 4) * 4;
    if (UNLIKELY(header_len < sizeof *tcp || header_len > datagram->payload_len))
        return OUTCOME_MALFORMED;
    return UNLIKELY(tcp->destination_port != site->port) ? OUTCOME_NOT_OURS : PASSED;
}

/* The TCP header of a sound packet for the VIP with no IP options, as nearly all are; or null. */
INLINED const struct tcp *read_usual(const struct site *site, bool v6, const struct frame *frame)
{
    const struct ethernet *ethernet = (const void *)frame->data;
    struct datagram datagram;
    if (UNLIKELY(!mac_equal(&ethernet->destination, &site->vip_mac) ||
                 ethernet->type != htons(v6 ? ETH_P_IPV6 : ETH_P_IP) ||
                 (!v6 && *ip_header(frame) != (4 << 4 | sizeof(struct ipv4) / 4)) ||
                 (v6 ? read_ipv6(frame, &datagram)
                     : read_ipv4(frame, sizeof(struct ipv4), &datagram)) != PASSED ||
                 read_tcp(site, v6, &datagram) != PASSED))
        return nullptr;
    return (const void *)datagram.payload;
}

static enum outcome steer_new(const struct packet_context *context, uint8_t *data,
                              const struct tcp *tcp, uint64_t hash, const struct flow *earlier)
{
    const uint8_t *client = source_of(data + sizeof(struct ethernet), context->site.is_v6);
    uint16_t backend = choose(context, client, tcp->source_port);
    if (backend == MAGLEV_NOBODY)
        return OUTCOME_NO_BACKEND;
    if (tcp->flags & TH_SYN)
        packet_count(&context->counts->opened[backend], 1);
    if (earlier)
        flows_update(earlier, backend, tcp->flags, context->now_s);
    else if (!(tcp->flags & (TH_FIN | TH_RST)) &&
             !flows_add(&context->flows, hash, backend, tcp->flags, context->now_s))
        packet_count(&context->counts->untracked, 1);
    address_to(context, data, backend);
    return OUTCOME_FORWARDED;
}

static __attribute__((noinline)) enum outcome
steer_tcp(const struct packet_context *context, uint8_t *data, const struct tcp *tcp, uint64_t hash)
{
    struct flow flow;
    if (!flows_find(&context->flows, hash, &flow))
        return steer_new(context, data, tcp, hash, nullptr);
    if (!(tcp->flags & TH_SYN))
        flows_update(&flow, flow_backend(&flow), tcp->flags, context->now_s);
    else if (flows_may_reopen(&context->flows, &flow,
                              context->plan->takes_flows[flow_backend(&flow)], context->now_s))
        return steer_new(context, data, tcp, hash, &flow);
    address_to(context, data, flow_backend(&flow));
    return OUTCOME_FORWARDED;
}

/* It quotes a packet that a backend sent from the VIP, whose destination is the flow's client. */
static enum outcome steer_too_big(const struct packet_context *context, struct frame *frame,
                                  const struct datagram *datagram)
{
    const struct site *site = &context->site;
    bool v6 = site->is_v6;
    const uint8_t *quoted = datagram->payload + sizeof(struct icmp_header);
    size_t quoted_len = datagram->payload_len - sizeof(struct icmp_header);
    const struct ipv4 *ipv4 = (const void *)quoted;
    const struct ipv6 *ipv6 = (const void *)quoted;
    if (quoted_len < sizeof *ipv4)
        return OUTCOME_MALFORMED;
    size_t header_len = v6 ? sizeof *ipv6 : ipv4_header_len(ipv4);
    if (quoted[0] >> 4 != (v6 ? 6 : 4) || header_len < sizeof *ipv4 ||
        quoted_len < header_len + QUOTED_TCP_BYTES)
        return OUTCOME_MALFORMED;
    uint16_t ports[2];
    memcpy(ports, quoted + header_len, sizeof ports);
    if ((v6 ? ipv6->protocol : ipv4->protocol) != IPPROTO_TCP || ports[0] != site->port ||
        !is_vip(site, v6, source_of(quoted, v6)) ||
        !is_vip(site, v6, destination_of(datagram->header, v6)))
        return OUTCOME_NOT_OURS;

    const uint8_t *client = destination_of(quoted, v6);
    struct flow flow;
    uint16_t backend =
        flows_find(&context->flows, hash_flow(&context->flows, v6, client, ports[1]), &flow)
            ? flow_backend(&flow)
            : choose(context, client, ports[1]);
    if (backend == MAGLEV_NOBODY)
        return OUTCOME_NO_BACKEND;
    address_to(context, frame->data, backend);
    return OUTCOME_TOO_BIG;
}

static enum outcome take_icmp(const struct packet_context *context, struct frame *frame,
                              const struct datagram *datagram, struct sighting *sighting)
{
    const struct site *site = &context->site;
    const struct icmp_header *icmp = (const void *)datagram->payload;
    if (datagram->payload_len < sizeof *icmp ||
        !checksum_holds(site->is_v6 ? checksum_sum_v6((const void *)datagram->header)
                                    : checksum_sum(icmp, datagram->payload_len)))
        return OUTCOME_MALFORMED;
    if (site->is_v6 ? icmp->type == ICMP6_PACKET_TOO_BIG
                    : icmp->type == ICMP_DEST_UNREACH && icmp->code == ICMP_FRAG_NEEDED)
        return mac_is_group((const void *)frame->data) ? OUTCOME_NOT_OURS
                                                       : steer_too_big(context, frame, datagram);
    return site->is_v6 ? neighbour_take_icmp6(site, context->plan->holds_vip, frame, sighting)
                       : OUTCOME_UNSUPPORTED;
}

/* Deals with any frame, in one go. */
RARE enum outcome take_unusual(const struct packet_context *context, struct frame *frame,
                               struct sighting *sighting)
{
    const struct site *site = &context->site;
    const struct ethernet *ethernet = (const void *)frame->data;
    bool v6 = site->is_v6;
    if (frame->len < sizeof *ethernet)
        return OUTCOME_TRUNCATED;
    bool to_group = mac_is_group(&ethernet->destination);
    if (!to_group && !mac_equal(&ethernet->destination, &site->vip_mac) &&
        !mac_equal(&ethernet->destination, &site->address_mac))
        return OUTCOME_NOT_OURS;
    if (!v6 && ethernet->type == htons(ETH_P_ARP))
        return neighbour_take_arp(site, context->plan->holds_vip, frame, sighting);
    if (ethernet->type != htons(v6 ? ETH_P_IPV6 : ETH_P_IP))
        return OUTCOME_UNSUPPORTED;
    if (frame->len < sizeof *ethernet + (v6 ? sizeof(struct ipv6) : sizeof(struct ipv4)))
        return OUTCOME_TRUNCATED;

    struct datagram datagram;
    enum outcome outcome =
        v6 ? read_ipv6(frame, &datagram)
           : read_ipv4(frame, ipv4_header_len((const void *)ip_header(frame)), &datagram);
    if (outcome != PASSED)
        return outcome;
    if (datagram.protocol == (v6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP))
        return take_icmp(context, frame, &datagram, sighting);
    /* Every director would forward its own copy. */
    if (to_group)
        return OUTCOME_NOT_OURS;
    if ((outcome = read_tcp(site, v6, &datagram)) != PASSED)
        return outcome;
    const struct tcp *tcp = (const void *)datagram.payload;
    return steer_tcp(
        context, frame->data, tcp,
        hash_flow(&context->flows, v6, source_of(datagram.header, v6), tcp->source_port));
}

static void settle(const struct packet_context *context, struct packet_burst *burst, size_t index,
                   enum outcome outcome)
{
    packet_count(&context->counts->outcomes[outcome], 1);
    burst->dropped |= (uint32_t)!outcome_is_sent(outcome) << index;
    burst->has_answers |= outcome == OUTCOME_ANSWERED;
    burst->sighting_count += outcome == OUTCOME_HEARD;
}

INLINED void steer_burst(const struct packet_context *context, bool v6, struct packet_burst *burst)
{
    /* A copy that writes to frames cannot alias, so that it stays in registers. */
    const struct packet_context own = *context;
    const size_t count = burst->count;
    const size_t tcp_offset =
        sizeof(struct ethernet) + (v6 ? sizeof(struct ipv6) : sizeof(struct ipv4));
    uint64_t hashes[PACKET_BURST];
    for (size_t i = 0; i < count; i++) {
        const struct frame *frame = &burst->frames[i];
        const struct tcp *tcp = (const void *)(frame->data + tcp_offset);
        hashes[i] = hash_flow(&own.flows, v6, source_of(ip_header(frame), v6), tcp->source_port);
        __builtin_prefetch(flows_home(&own.flows, hashes[i]));
    }

    size_t settled = 0;
    for (size_t i = 0; i < count; i++) {
        uint8_t *data = burst->frames[i].data;
        const struct tcp *tcp = read_usual(&own.site, v6, &burst->frames[i]);
        enum outcome outcome;
        if (UNLIKELY(!tcp)) {
            outcome =
                take_unusual(context, &burst->frames[i], &burst->sightings[burst->sighting_count]);
        } else {
            /* Under FLOWS_BACKENDS only for an established flow, at home, seen in this second. */
            uint64_t backend =
                atomic_load_explicit(flows_home(&own.flows, hashes[i]), memory_order_relaxed) ^
                flow_entry(hashes[i], FLOW_ESTABLISHED, own.now_s, 0);
            if (!UNLIKELY(backend >= FLOWS_BACKENDS || tcp->flags & (TH_SYN | TH_FIN | TH_RST))) {
                address_to(&own, data, (uint16_t)backend);
                continue;
            }
            outcome = steer_tcp(context, data, tcp, hashes[i]);
        }
        settle(context, burst, i, outcome);
        settled++;
    }
    packet_count(&own.counts->outcomes[OUTCOME_FORWARDED], count - settled);
}

void packet_steer(const struct packet_context *context, struct packet_burst *burst)
{
    burst->dropped = 0;
    burst->has_answers = false;
    burst->sighting_count = 0;
    if (context->site.is_v6)
        steer_burst(context, true, burst);
    else
        steer_burst(context, false, burst);
}
