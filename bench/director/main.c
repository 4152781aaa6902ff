/* director-load EAL-OPTIONS -- [options]: fills a port with minimal TCP packets for the VIP, plays
 * the backends in ARP, and prints as JSON how fast the packets come back. */
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <rte_ethdev.h>
#include <stdio.h>

#include "bench/quantile.h"
#include "common/clock.h"
#include "common/options.h"
#include "router/director/dpdk/port.h"
#include "router/director/neighbour.h"

enum {
    BURST = 128,
    IN_FLIGHT_MAX = 1024 - BURST, /* what memif's ring holds, so that the way back never drops */
    WINDOWS_MAX = 60000,
    WARM_PASSES = 3,
};
#define WINDOW_US MILLISECOND_US
/* A longer wait for a packet means that one of the two cores was taken for other work. */
#define STALL_US 100
#define SILENCE_MAX_US (20 * SECOND_US)

struct ON_WIRE packet {
    struct ethernet ethernet;
    struct ipv4 ip;
    struct tcp tcp;
    uint8_t padding[6];
};

struct load {
    struct port port;
    struct packet model;
    uint64_t model_sum;
    uint32_t flows, next_flow;
    int64_t in_flight;
    uint64_t polls, full_polls;
};

static void make_model(struct load *load)
{
    load->model =
        (struct packet){.ethernet = {{{2, 0, 0, 0, 0, 1}}, {{2, 0, 0, 0, 0, 2}}, htons(ETH_P_IP)},
                        .ip = {.version_and_words = 0x45,
                               .len = htons(sizeof(struct ipv4) + sizeof(struct tcp)),
                               .hops = IPDEFTTL,
                               .protocol = IPPROTO_TCP,
                               .destination = {198, 18, 0, 100}},
                        .tcp = {htons(40000), htons(80), .words = 5 << 4, .flags = TH_ACK}};
    load->model_sum = checksum_sum(&load->model.ip, sizeof load->model.ip);
}

/* Flows differ in their source address, and take turns. */
static void send_packets(struct load *load, uint16_t count)
{
    struct rte_mbuf *buffers[BURST];
    if (rte_pktmbuf_alloc_bulk(load->port.pool, buffers, count))
        return;
    const struct packet model = load->model;
    for (size_t i = 0; i < count; i++) {
        struct packet *packet = rte_pktmbuf_mtod(buffers[i], struct packet *);
        uint32_t source = htonl(10 << 24 | load->next_flow);
        load->next_flow = load->next_flow + 1 == load->flows ? 0 : load->next_flow + 1;
        *packet = model;
        memcpy(packet->ip.source, &source, sizeof source);
        packet->ip.checksum = checksum_field(load->model_sum + source);
        buffers[i]->pkt_len = buffers[i]->data_len = sizeof *packet;
    }
    uint16_t sent = rte_eth_tx_burst(load->port.id, 0, buffers, count);
    rte_pktmbuf_free_bulk(buffers + sent, count - sent);
    load->in_flight += sent;
}

/* Every address but the VIP is a backend's. */
static void answer_arp(const struct load *load, struct rte_mbuf *buffer)
{
    enum { TARGET_OFFSET = 38 };
    struct frame frame = {rte_pktmbuf_mtod(buffer, uint8_t *), buffer->data_len};
    struct site site = {.vip = ip_from_v4(load->model.ip.destination),
                        .address = ip_from_v4(frame.data + TARGET_OFFSET),
                        .address_mac = {{2, 0, 0, 0, 1, frame.data[TARGET_OFFSET + 3]}}};
    if (neighbour_take_arp(&site, false, &frame, &(struct sighting){0}) != OUTCOME_ANSWERED)
        return;
    rte_pktmbuf_refcnt_update(buffer, 1);
    if (!rte_eth_tx_burst(load->port.id, 0, &buffer, 1))
        rte_pktmbuf_free(buffer);
}

/* Returns how many came back with their MACs rewritten. Reading a frame costs as much as forwarding
 * it, so only the first `read_max` are looked at, and the rest are taken on trust. */
static size_t receive_packets(struct load *load, size_t read_max)
{
    struct rte_mbuf *buffers[BURST];
    uint16_t count = rte_eth_rx_burst(load->port.id, 0, buffers, BURST);
    size_t returned = count - MIN(count, read_max);
    for (size_t i = 0; i < MIN(count, read_max); i++) {
        const struct ethernet *ethernet = rte_pktmbuf_mtod(buffers[i], const struct ethernet *);
        if (unlikely(ethernet->type == htons(ETH_P_ARP)))
            answer_arp(load, buffers[i]);
        else
            returned += mac_equal(&ethernet->source, &load->model.ethernet.destination);
    }
    rte_pktmbuf_free_bulk(buffers, count);
    load->in_flight -= (int64_t)returned;
    return returned;
}

/* A director drops packets until it has found its backends. */
static bool await_forwarder(struct load *load)
{
    for (int64_t end_us = clock_now_us() + SILENCE_MAX_US; clock_now_us() < end_us;) {
        load->in_flight = 0;
        send_packets(load, 1);
        rte_delay_us_sleep(10 * MILLISECOND_US);
        if (receive_packets(load, BURST))
            return true;
    }
    return false;
}

/* The packets of one window. Sets `*stalled` if it was disturbed; 0 if nothing comes any more. */
static size_t run_window(struct load *load, bool *stalled)
{
    size_t total = 0;
    int64_t now_us = clock_now_us(), end_us = now_us + WINDOW_US, last_us = now_us;
    *stalled = false;
    while ((now_us < end_us || !total) && now_us - last_us < SILENCE_MAX_US) {
        size_t returned = receive_packets(load, 1);
        if (load->in_flight + BURST <= IN_FLIGHT_MAX)
            send_packets(load, BURST);
        now_us = clock_now_us();
        *stalled |= now_us - last_us > STALL_US;
        last_us = returned ? now_us : last_us;
        total += returned;
        load->polls += returned > 0;
        load->full_polls += returned == BURST;
    }
    return total;
}

static int measure(struct load *load, int64_t duration_us, struct error *error)
{
    bool stalled;
    if (!await_forwarder(load))
        return error_set(error, "no packet came back");
    size_t count = 1;
    for (size_t total = 0; count && total < MAX(WARM_PASSES * load->flows, MIB); total += count)
        count = run_window(load, &stalled);

    static double rates_mpps[WINDOWS_MAX];
    size_t calm = 0, total = 0;
    load->polls = load->full_polls = 0;
    int64_t began_us = clock_now_us();
    while (count && clock_now_us() - began_us < duration_us && calm < WINDOWS_MAX) {
        int64_t window_began_us = clock_now_us();
        total += count = run_window(load, &stalled);
        if (!stalled)
            rates_mpps[calm++] = (double)count / (double)(clock_now_us() - window_began_us);
    }
    if (!count)
        return error_set(error, "the packets stopped coming back");
    double mean_mpps = (double)total / (double)(clock_now_us() - began_us);
    quantile_sort(rates_mpps, calm);
    printf("{\"mean_mpps\": %.3f, \"calm_mpps\": %.3f, \"calm_ms\": %zu, \"behind\": %.3f}\n",
           mean_mpps, quantile_of(rates_mpps, calm, 0.5), calm,
           (double)load->full_polls / (double)load->polls);
    return 0;
}

int main(int argc, char **argv)
{
    int taken = rte_eal_init(argc, argv);
    if (taken < 0)
        return 1;
    int64_t flows, duration_us;
    const struct option_spec specs[] = {
        {"flows", OPTION_INT, &flows, "N", "10000", "Flows.", .min = 1, .max = 1 << 24},
        {"duration", OPTION_DURATION, &duration_us, "DURATION", "2s", .help = "Of the timed part."},
    };
    struct options options = {.usage = "director-load EAL-OPTIONS -- [options]",
                              .summary = "Times a forwarder; run by `make bench-director`.",
                              .specs = specs,
                              .count = COUNT(specs)};
    options_parse_or_exit(&options, argc - taken, argv + taken);

    struct load load = {.flows = (uint32_t)flows};
    struct error error;
    make_model(&load);
    bool failed = port_open(&load.port, "the port", 1, ETH_DATA_LEN, &(struct site){0}, &error) ||
                  measure(&load, duration_us, &error);
    if (failed)
        fprintf(stderr, "director-load: %s\n", error.message);
    port_close(&load.port);
    options_free(&options);
    rte_eal_cleanup();
    return failed;
}
