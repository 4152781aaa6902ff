#include "tests/router/director/station.h"

#include <assert.h>
#include <stdlib.h>

#define PUT(sample, ...) put(sample, (uint8_t[]){__VA_ARGS__}, sizeof((uint8_t[]){__VA_ARGS__}))
#define WIDE(number) (uint8_t)((number) >> 8), (uint8_t)(number)

struct ip_address station_ip(bool v6, uint32_t host)
{
    struct ip_address ip = {{v6 ? 0xfd : 10}};
    memcpy(&ip.bytes[v6 ? 13 : 1], (uint8_t[]){(uint8_t)(host >> 16), WIDE(host)}, 3);
    return ip;
}

struct mac station_mac(uint32_t host)
{
    return (struct mac){{2, 0, 0, 0, WIDE(host)}};
}

struct station *station_new(bool v6, size_t flows)
{
    struct station *station = calloc(1, sizeof *station);
    assert(station);
    station->context = (struct packet_context){
        .site = {v6, htons(STATION_PORT), station_ip(v6, HOST_VIP), station_ip(v6, HOST_DIRECTOR),
                 station_mac(HOST_VIP), station_mac(HOST_DIRECTOR)},
        .plan = &station->plan,
        .now_s = 1,
        .counts = &station->counts};
    static uint64_t secret;
    if (flows_init(&station->context.flows, flows, STATION_TIMEOUT_S, ++secret))
        abort();
    station->plan.holds_vip = true;
    station_use(station, 0, 0);
    return station;
}

void station_free(struct station *station)
{
    flows_free(&station->context.flows);
    free(station);
}

void station_use(struct station *station, uint32_t first, size_t count)
{
    struct ip_address ips[MAGLEV_MEMBERS_MAX] = {};
    for (uint32_t i = 0; i < count; i++)
        ips[i] = station_ip(station->context.site.is_v6, first + i);
    roster_list(&station->roster, ips, count);
    for (uint32_t i = 0; i < count; i++)
        roster_hear(&station->roster, &(struct sighting){ips[i], station_mac(first + i)}, 1);
    for (size_t i = 0; i < FLOWS_BACKENDS; i++)
        if (station->roster.backends[i].is_listed)
            backend_take_probe(&station->roster.backends[i], 200);
    roster_write_plan(&station->roster, &station->plan);
}

enum outcome station_take(struct station *station, struct sample *sample)
{
    uint64_t before[OUTCOME_COUNT];
    for (size_t i = 0; i < OUTCOME_COUNT; i++)
        before[i] = station->counts.outcomes[i];
    struct packet_burst burst;
    burst.frames[0] = (struct frame){sample->bytes, sample->len};
    burst.count = 1;
    packet_steer(&station->context, &burst);
    sample->len = burst.frames[0].len;
    if (burst.sighting_count)
        sample->sighting = burst.sightings[0];

    enum outcome outcome = 0;
    while (outcome < OUTCOME_COUNT && station->counts.outcomes[outcome] != before[outcome] + 1)
        outcome++;
    assert(outcome < OUTCOME_COUNT && burst.dropped == !outcome_is_sent(outcome));
    return outcome;
}

uint32_t station_send(struct station *station, uint32_t client, uint8_t tcp_flags)
{
    struct sample sample = sample_tcp(station->context.site.is_v6, client, tcp_flags);
    bool is_sent = station_take(station, &sample) == OUTCOME_FORWARDED;
    return is_sent ? (uint32_t)sample.bytes[4] << 8 | sample.bytes[5] : 0;
}

static void put(struct sample *sample, const void *bytes, size_t len)
{
    memcpy(sample->bytes + sample->len, bytes, len);
    sample->len += len;
}

static void put_ip(struct sample *sample, bool v6, uint32_t host)
{
    struct ip_address ip = station_ip(v6, host);
    put(sample, &ip, v6 ? 16 : 4);
}

static void put_mac(struct sample *sample, uint32_t host)
{
    PUT(sample, 2, 0, 0, 0, WIDE(host));
}

static void put_header(struct sample *sample, bool v6, uint8_t protocol, uint32_t from, uint32_t to,
                       size_t payload_len)
{
    if (v6)
        PUT(sample, 0x60, 0, 0, 0, WIDE(payload_len), protocol, 255);
    else
        PUT(sample, 0x45, 0, WIDE(20 + payload_len), 0, 0, 0x40, 0, 64, protocol, 0, 0);
    put_ip(sample, v6, from);
    put_ip(sample, v6, to);
}

static struct sample begin(uint32_t from, uint32_t to, uint16_t type)
{
    struct sample sample = {};
    put_mac(&sample, to);
    put_mac(&sample, from);
    PUT(&sample, WIDE(type));
    return sample;
}

struct sample sample_tcp(bool v6, uint32_t client, uint8_t tcp_flags)
{
    struct sample sample = begin(HOST_GATEWAY, HOST_VIP, v6 ? 0x86dd : 0x0800);
    put_header(&sample, v6, 6, client, HOST_VIP, 24);
    PUT(&sample, WIDE(40000), WIDE(STATION_PORT), 0, 0, 0, 1, 0, 0, 0, 2, 0x50, tcp_flags, 1, 0, 0,
        0, 0, 0, 'd', 'a', 't', 'a');
    sample_seal(&sample);
    return sample;
}

struct sample sample_too_big(bool v6, uint32_t client)
{
    struct sample sample = begin(HOST_GATEWAY, HOST_VIP, v6 ? 0x86dd : 0x0800);
    put_header(&sample, v6, v6 ? 58 : 1, HOST_GATEWAY, HOST_VIP, 8 + (v6 ? 40 : 20) + 8);
    PUT(&sample, v6 ? 2 : 3, v6 ? 0 : 4, 0, 0, 0, 0, WIDE(1280));
    put_header(&sample, v6, 6, HOST_VIP, client, 1460);
    PUT(&sample, WIDE(STATION_PORT), WIDE(40000), 0, 0, 0, 1);
    sample_seal(&sample);
    return sample;
}

static struct sample resolution(bool v6, bool asks, uint32_t from, uint32_t to)
{
    struct sample sample = begin(from, to, v6 ? 0x86dd : 0x0806);
    if (asks)
        memset(sample.bytes, v6 ? 0x33 : 0xff, 6);
    if (v6) {
        put_header(&sample, v6, 58, from, to, 32);
        PUT(&sample, asks ? 135 : 136, 0, 0, 0, asks ? 0 : 0x60, 0, 0, 0);
        put_ip(&sample, v6, asks ? to : from);
        PUT(&sample, asks ? 1 : 2, 1);
        put_mac(&sample, from);
    } else {
        PUT(&sample, 0, 1, 8, 0, 6, 4, 0, asks ? 1 : 2);
        put_mac(&sample, from);
        put_ip(&sample, v6, from);
        put_mac(&sample, to);
        put_ip(&sample, v6, to);
    }
    sample_seal(&sample);
    return sample;
}

struct sample sample_question(bool v6, uint32_t host)
{
    return resolution(v6, true, HOST_GATEWAY, host);
}

struct sample sample_answer(bool v6, uint32_t host, uint32_t asker)
{
    return resolution(v6, false, host, asker);
}

static void seal(struct sample *sample, size_t field, size_t from, size_t to, uint32_t sum)
{
    if (to > sample->len || field + 2 > to)
        return;
    uint8_t *bytes = sample->bytes;
    bytes[field] = bytes[field + 1] = 0;
    for (size_t i = from; i < to; i++)
        sum += i % 2 ? bytes[i] : bytes[i] << 8;
    while (sum >> 16)
        sum = (sum >> 16) + (sum & 0xffff);
    memcpy(&bytes[field], (uint8_t[]){WIDE(~sum)}, 2);
}

void sample_seal(struct sample *sample)
{
    const uint8_t *bytes = sample->bytes;
    if (bytes[12] == 0x86 && bytes[20] == 58) {
        uint32_t payload_len = bytes[18] << 8 | bytes[19];
        seal(sample, 56, 22, 54 + payload_len, payload_len + 58);
    } else if (bytes[12] == 8 && !bytes[13]) {
        size_t payload = 14 + 4 * (bytes[14] & 15);
        seal(sample, 24, 14, payload, 0);
        if (bytes[23] == 1)
            seal(sample, payload + 2, payload, 14 + (bytes[16] << 8 | bytes[17]), 0);
    }
}
