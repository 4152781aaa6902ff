/* Ethernet, IP and TCP headers as they lie in a frame. Numbers in them are big-endian. */
#pragma once

#include <arpa/inet.h>
#include <net/ethernet.h>
#include <string.h>

#include "common/base.h"

/* A frame's buffer is at least this long, whatever the frame's own length. */
enum { FRAME_ROOM_MIN = 128 };

struct frame {
    uint8_t *data;
    uint32_t len;
};

/* Each may lie at any address in a buffer of bytes. */
#define ON_WIRE __attribute__((packed, may_alias))

struct ON_WIRE mac {
    uint8_t bytes[ETH_ALEN];
};

/* An IPv4 address is the first four bytes, and the rest are zero. */
struct ON_WIRE ip_address {
    uint8_t bytes[16];
};

struct ON_WIRE ethernet {
    struct mac destination, source;
    uint16_t type;
};

struct ON_WIRE ipv4 {
    uint8_t version_and_words, service;
    uint16_t len, id, fragment;
    uint8_t hops, protocol;
    uint16_t checksum;
    uint8_t source[4], destination[4];
};

struct ON_WIRE ipv6 {
    uint8_t version_and_class, class_and_label[3];
    uint16_t payload_len;
    uint8_t protocol, hops;
    struct ip_address source, destination;
};

struct ON_WIRE tcp {
    uint16_t source_port, destination_port;
    uint32_t sequence, acknowledged;
    uint8_t words, flags; /* the header's length is in the high half of `words` */
    uint16_t window, checksum, urgent;
};

struct ON_WIRE icmp_header {
    uint8_t type, code;
    uint16_t checksum;
    uint8_t rest[4];
};

static inline bool mac_equal(const struct mac *a, const struct mac *b)
{
    return !memcmp(a, b, sizeof *a);
}

static inline bool mac_is_group(const struct mac *mac)
{
    return mac->bytes[0] & 1;
}

static inline bool ip_equal(const struct ip_address *a, const struct ip_address *b)
{
    return !memcmp(a, b, sizeof *a);
}

static inline struct ip_address ip_from_v4(const uint8_t bytes[4])
{
    struct ip_address ip = {};
    memcpy(ip.bytes, bytes, 4);
    return ip;
}

/* The Internet checksum (RFC 1071) before it is folded; sums of even lengths add up. */
static inline uint64_t checksum_sum(const void *data, size_t len)
{
    const uint8_t *bytes = data;
    uint64_t sum = 0;
    uint32_t word;
#pragma GCC unroll 5
    for (size_t i = 0; i < len / 4; i++) {
        memcpy(&word, bytes + 4 * i, 4);
        sum += word;
    }
    word = 0;
    memcpy(&word, bytes + len / 4 * 4, len % 4);
    return sum + word;
}

/* For a sum that is not 0, and that takes in the checksum field. */
static inline bool checksum_holds(uint64_t sum)
{
    return sum % UINT16_MAX == 0;
}

/* What to put in a checksum field that was summed as 0. */
static inline uint16_t checksum_field(uint64_t sum)
{
    return (uint16_t)((UINT16_MAX - sum % UINT16_MAX) % UINT16_MAX);
}

/* Of the payload that follows `ip`, with its pseudo-header. */
static inline uint64_t checksum_sum_v6(const struct ipv6 *ip)
{
    const uint8_t *bytes = (const uint8_t *)ip;
    size_t start = offsetof(struct ipv6, source);
    return checksum_sum(bytes + start, sizeof *ip - start + ntohs(ip->payload_len)) +
           ip->payload_len + htons(ip->protocol);
}
