/* A director without I/O, and frames to give it, written byte by byte from the RFCs. */
#pragma once

#include "router/director/packet.h"
#include "router/director/roster.h"

enum { STATION_PORT = 8080, STATION_TIMEOUT_S = 7200, SAMPLE_BYTES_MAX = 256 };
/* Hosts go by number; these three are not clients. */
enum { HOST_DIRECTOR = 2, HOST_GATEWAY = 1, HOST_VIP = 100 };

struct station {
    struct packet_context context;
    struct packet_counts counts;
    struct plan plan;
    struct roster roster;
};

struct sample {
    uint8_t bytes[SAMPLE_BYTES_MAX];
    uint32_t len;
    struct sighting sighting;
};

struct ip_address station_ip(bool v6, uint32_t host);
struct mac station_mac(uint32_t host);

/* It holds the VIP, and has no backends. */
struct station *station_new(bool v6, size_t flows);
void station_free(struct station *station);

/* Lists `count` hosts from `first` on, as ready backends. */
void station_use(struct station *station, uint32_t first, size_t count);

enum outcome station_take(struct station *station, struct sample *sample);

/* The backend to which a client's TCP packet goes, or 0. */
uint32_t station_send(struct station *station, uint32_t client, uint8_t tcp_flags);

/* From a client's port 40000 to the VIP. */
struct sample sample_tcp(bool v6, uint32_t client, uint8_t tcp_flags);
/* From the gateway, about a packet that the VIP sent to that client. */
struct sample sample_too_big(bool v6, uint32_t client);
/* The gateway asks for `host`, or `host` answers, by ARP or neighbour discovery. */
struct sample sample_question(bool v6, uint32_t host);
struct sample sample_answer(bool v6, uint32_t host, uint32_t asker);

/* Puts right the IPv4 header's checksum and ICMP's, as far as the lengths allow. */
void sample_seal(struct sample *sample);
