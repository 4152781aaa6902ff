/* director-load: keeps a memif link full of minimal TCP packets for the VIP, plays the backends in
 * ARP, and prints as JSON how fast the packets come back. */
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

#include "bench/director/memif.h"
#include "bench/quantile.h"
#include "common/clock.h"
#include "common/options.h"
#include "router/director/neighbour.h"

enum {
    IN_FLIGHT = MEMIF_SLOTS - 128, /* so that the way back has room for all, and for ARP */
    STEP = 256,                    /* the most that are sent at once */
    WINDOWS_MAX = 60000,
    WARM_PASSES = 3,
};
constexpr int64_t WINDOW_US = MILLISECOND_US;
/* Each poll takes the rings' cache lines from the forwarder, so all get the same number of them. */
constexpr int POLL_US = 2;
/* A longer wait for a packet is put down to one of the two cores being taken for other work. */
constexpr int STALL_US = 100;
constexpr int64_t SILENCE_MAX_US = 20 * SECOND_US;

struct ON_WIRE packet {
    struct ethernet ethernet;
    struct ipv4 ip;
    struct tcp tcp;
    uint8_t padding[6];
};

struct load {
    struct memif *memif;
    uint16_t sent, received;
    struct packet model;
    uint32_t flows, next_flow;
    uint64_t polls, dry_polls;
};

static const struct packet model = {
    .ethernet = {{{2, 0, 0, 0, 0, 1}}, {{2, 0, 0, 0, 0, 2}}},
    .ip = {0x45, .hops = IPDEFTTL, .protocol = IPPROTO_TCP, .destination = {198, 18, 0, 100}},
    .tcp = {.words = 5 << 4, .flags = TH_ACK}};

static void fill_buffers(struct load *load)
{
    load->model = model;
    load->model.ethernet.type = htons(ETH_P_IP);
    load->model.ip.len = htons(sizeof(struct ipv4) + sizeof(struct tcp));
    load->model.tcp.source_port = htons(40000);
    load->model.tcp.destination_port = htons(80);
    for (size_t i = 0; i < MEMIF_SLOTS; i++) {
        memcpy(load->memif->out_buffers[i], &load->model, sizeof model);
        load->memif->out.slots[i].len = sizeof model;
    }
}

/* Flows differ in their source address, and take turns. */
static void send_packets(struct load *load, uint16_t count)
{
    struct memif *memif = load->memif;
    const uint64_t sum = checksum_sum(&load->model.ip, sizeof model.ip);
    const uint32_t flows = load->flows, first = load->sent;
    uint32_t flow = load->next_flow;
    for (uint32_t i = first; i < first + count; i++) {
        struct packet *packet = (void *)memif->out_buffers[i % MEMIF_SLOTS];
        uint32_t source = htonl(10 << 24 | flow);
        flow = flow + 1 == flows ? 0 : flow + 1;
        memcpy(packet->ip.source, &source, sizeof source);
        packet->ip.checksum = checksum_field(sum + source);
    }
    load->next_flow = flow;
    atomic_store_explicit(&memif->out.head, load->sent += count, memory_order_release);
}

static void take_packets(struct load *load, uint16_t count)
{
    load->received += count;
    atomic_store_explicit(&load->memif->in.head, load->received + MEMIF_SLOTS,
                          memory_order_release);
}

static bool next_was_forwarded(const struct load *load)
{
    const struct ethernet *ethernet = (void *)load->memif->in_buffers[load->received % MEMIF_SLOTS];
    return ethernet->type == htons(ETH_P_IP) &&
           mac_equal(&ethernet->source, &model.ethernet.destination);
}

/* Every address but the VIP is a backend's. */
static void answer_next_if_arp(struct load *load)
{
    enum { TARGET_OFFSET = 38 };
    struct frame frame = {load->memif->in_buffers[load->received % MEMIF_SLOTS], sizeof model};
    struct site site = {.vip = ip_from_v4(model.ip.destination),
                        .address = ip_from_v4(frame.data + TARGET_OFFSET),
                        .address_mac = {{2, 0, 0, 0, 1, frame.data[TARGET_OFFSET + 3]}}};
    if (neighbour_take_arp(&site, false, &frame, &(struct sighting){}) != OUTCOME_ANSWERED)
        return;
    memcpy(load->memif->out_buffers[load->sent % MEMIF_SLOTS], frame.data, frame.len);
    load->memif->out.head = ++load->sent;
}

/* A director drops packets until it has found its backends. */
static bool await_forwarder(struct load *load)
{
    struct memif *memif = load->memif;
    bool forwards = false;
    for (int64_t end_us = clock_now_us() + SILENCE_MAX_US; clock_now_us() < end_us;) {
        usleep(10 * MILLISECOND_US);
        if (memif->out.tail != load->sent)
            continue;
        fill_buffers(load);
        if (forwards)
            return true;
        for (; load->received != memif->in.tail; take_packets(load, 1)) {
            forwards |= next_was_forwarded(load);
            answer_next_if_arp(load);
        }
        send_packets(load, 1);
    }
    return false;
}

/* Sends a new packet for each that has come back, unread, and returns how many. */
static uint16_t recycle(struct load *load)
{
    uint16_t back = load->memif->in.tail - load->received, count = MIN(back, STEP);
    if (!count)
        return 0;
    load->polls++;
    load->dry_polls += back > IN_FLIGHT - 64;
    take_packets(load, count);
    send_packets(load, count);
    return count;
}

/* The packets of one window. Sets `*stalled` if it was disturbed; 0 if nothing comes any more. */
static size_t run_window(struct load *load, bool *stalled)
{
    size_t total = 0;
    int64_t now_us = clock_now_us(), end_us = now_us + WINDOW_US, last_us = now_us;
    *stalled = false;
    while ((now_us < end_us || !total) && now_us - last_us < SILENCE_MAX_US) {
        int64_t due_us = now_us + POLL_US;
        size_t returned = recycle(load);
        do
            now_us = clock_now_us();
        while (now_us < due_us);
        *stalled |= now_us - last_us > STALL_US;
        last_us = returned ? now_us : last_us;
        total += returned;
    }
    return total;
}

static int measure(struct load *load, int64_t duration_us, struct error *error)
{
    bool stalled;
    if (!await_forwarder(load))
        return error_set(error, "no packet came back");
    send_packets(load, IN_FLIGHT);
    size_t count = 1;
    for (size_t total = 0; count && total < MAX(WARM_PASSES * load->flows, MIB); total += count)
        count = run_window(load, &stalled);

    static double rates_mpps[WINDOWS_MAX];
    size_t calm = 0, total = 0, polls = 0, dry_polls = 0;
    int64_t began_us = clock_now_us();
    while (count && clock_now_us() - began_us < duration_us && calm < WINDOWS_MAX) {
        int64_t window_began_us = clock_now_us();
        load->polls = load->dry_polls = 0;
        total += count = run_window(load, &stalled);
        if (stalled)
            continue;
        rates_mpps[calm++] = (double)count / (double)(clock_now_us() - window_began_us);
        polls += load->polls;
        dry_polls += load->dry_polls;
    }
    if (!count)
        return error_set(error, "the packets stopped coming back");
    double mean_mpps = (double)total / (double)(clock_now_us() - began_us);
    quantile_sort(rates_mpps, calm);
    printf("{\"mean_mpps\": %.3f, \"calm_mpps\": %.3f, \"calm_ms\": %zu, \"starved\": %.3f}\n",
           mean_mpps, quantile_of(rates_mpps, calm, 0.5), calm,
           (double)dry_polls / (double)MAX(polls, 1));
    return 0;
}

int main(int argc, char **argv)
{
    const char *path;
    int64_t flows, duration_us;
    const struct option_spec specs[] = {
        {"socket", OPTION_TEXT, &path, "FILE", "memif.sock", .help = "The memif server's."},
        {"flows", OPTION_INT, &flows, "N", "10000", "Flows.", .min = 1, .max = 1 << 24},
        {"duration", OPTION_DURATION, &duration_us, "DURATION", "2s", .help = "Of the timed part."},
    };
    struct options options = {.usage = "director-load [options]",
                              .summary = "Times a forwarder; run by `make bench-director`.",
                              .specs = specs,
                              .count = COUNT(specs)};
    options_parse_or_exit(&options, argc, argv);

    struct error error;
    struct load load = {.memif = memif_connect(path, &error), .flows = (uint32_t)flows};
    bool failed = !load.memif || measure(&load, duration_us, &error);
    if (failed)
        fprintf(stderr, "director-load: %s\n", error.message);
    options_free(&options);
    return failed;
}
