/* Which backend each TCP flow was given.
 *
 * Memory is fixed at creation. All cores share the table without a lock, since an ICMP error may
 * come in on another queue than its flow. An entry is one atomic word, somewhere in the window that
 * holds its flow's home:
 *
 *     | tag: 30 bits of a keyed hash | state: 2 | last seen, in seconds: 22 | backend: 10 |
 *
 * Nothing is deleted. An entry that has been silent too long can be replaced, and serves till then.
 * Two flows with one tag and window share a backend, which harms neither. */
#pragma once

#include <netinet/tcp.h>
#include <stdatomic.h>

#include "router/director/frame.h"

enum {
    FLOWS_WINDOW = 32,
    FLOWS_SECRETS = 3,
    FLOWS_BACKEND_BITS = 10,
    FLOWS_BACKENDS = 1 << FLOWS_BACKEND_BITS,
    FLOWS_STATE_SHIFT = 32,
    FLOWS_TAG_SHIFT = 34,
    FLOWS_BRIEF_S = 10, /* how long an opening or closing flow keeps its place in silence */
};

/* One packet proves little, so a full window gives up OPENING entries to any new flow, and ADOPTED
 * ones to another of their kind. The other two are never pushed out. */
enum flow_state {
    FLOW_OPENING, /* only its SYN has been seen */
    FLOW_ADOPTED, /* one packet from its middle, as after a restart */
    FLOW_CLOSING,
    FLOW_ESTABLISHED,
};

struct flows {
    _Atomic uint64_t *entries;
    uint64_t home_mask;
    uint64_t secrets[FLOWS_SECRETS];
    uint32_t timeout_s;
};

/* Has room for `count` flows. `secret` keeps outsiders from aiming at one window. Returns 0, or -1
 * when out of memory. */
int flows_init(struct flows *flows, size_t count, uint32_t timeout_s, uint64_t secret);
void flows_free(struct flows *flows);

/* A flow's entry as it was when found. */
struct flow {
    _Atomic uint64_t *place;
    uint64_t entry;
};

/* False if the table does not know it. */
bool flows_find(const struct flows *flows, uint64_t hash, struct flow *flow);

/* Whether a SYN with this flow's addresses starts another connection, which may go elsewhere.
 * `is_welcome` says whether the flow's backend still gets new flows. */
bool flows_may_reopen(const struct flows *flows, const struct flow *flow, bool is_welcome,
                      uint32_t now_s);

/* Records a packet of a known flow. */
void flows_update(const struct flow *flow, uint16_t backend, uint8_t tcp_flags, uint32_t now_s);

/* Records the first packet of a flow. False if there is no room for it. */
bool flows_add(const struct flows *flows, uint64_t hash, uint16_t backend, uint8_t tcp_flags,
               uint32_t now_s);

/* Adds each backend's open flows to `counts`. Reads the whole table. */
void flows_count(const struct flows *flows, uint32_t now_s, uint32_t counts[FLOWS_BACKENDS]);

static inline uint64_t flows_mix(uint64_t a, uint64_t b)
{
    unsigned __int128 product = (unsigned __int128)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t flows_hash_v4(const struct flows *flows, const uint8_t client[4],
                                     uint16_t port)
{
    uint32_t address;
    memcpy(&address, client, sizeof address);
    uint64_t key = (uint64_t)address << 16 | port;
    return flows_mix(flows_mix(key ^ flows->secrets[0], flows->secrets[1]), flows->secrets[2]);
}

static inline uint64_t flows_hash_v6(const struct flows *flows, const struct ip_address *client,
                                     uint16_t port)
{
    uint64_t halves[2];
    memcpy(halves, client, sizeof halves);
    uint64_t key = flows_mix(halves[0] ^ flows->secrets[0], halves[1] ^ flows->secrets[1]) ^ port;
    return flows_mix(flows_mix(key, flows->secrets[1]), flows->secrets[2]);
}

static inline _Atomic uint64_t *flows_home(const struct flows *flows, uint64_t hash)
{
    return &flows->entries[hash & flows->home_mask];
}

static inline uint64_t flow_entry(uint64_t hash, enum flow_state state, uint32_t now_s,
                                  uint16_t backend)
{
    return hash >> FLOWS_TAG_SHIFT << FLOWS_TAG_SHIFT | (uint64_t)state << FLOWS_STATE_SHIFT |
           (uint32_t)(now_s << FLOWS_BACKEND_BITS) | backend;
}

static inline uint16_t flow_backend(const struct flow *flow)
{
    return flow->entry % FLOWS_BACKENDS;
}
