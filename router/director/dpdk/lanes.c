#include "router/director/dpdk/lanes.h"

#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_launch.h>
#include <unistd.h>

enum {
    RING_ITEMS = 1024, /* above a question or an answer for every backend at once */
    IDLE_POLLS = 4096, /* without a frame, before a lane sleeps */
};

struct letter {
    uint32_t len;
    uint8_t data[FRAME_ROOM_MIN];
};

/* A ring's slots are whole numbers of words. */
#define SLOT_BYTES(item_bytes) RTE_ALIGN_CEIL(item_bytes, sizeof(uint32_t))

/* The item is lost if the ring is full. */
static void ring_put(struct rte_ring *ring, const void *item, size_t item_bytes)
{
    struct rte_ring_zc_data slot;
    if (!rte_ring_enqueue_zc_bulk_elem_start(ring, SLOT_BYTES(item_bytes), 1, &slot, nullptr))
        return;
    memcpy(slot.ptr1, item, item_bytes);
    rte_ring_enqueue_zc_elem_finish(ring, 1);
}

static bool ring_take(struct rte_ring *ring, void *item, size_t item_bytes)
{
    struct rte_ring_zc_data slot;
    if (!rte_ring_dequeue_zc_bulk_elem_start(ring, SLOT_BYTES(item_bytes), 1, &slot, nullptr))
        return false;
    memcpy(item, slot.ptr1, item_bytes);
    rte_ring_dequeue_zc_elem_finish(ring, 1);
    return true;
}

static struct rte_ring *make_ring(size_t number, size_t item_bytes)
{
    char name[RTE_RING_NAMESIZE];
    snprintf(name, sizeof name, "ring%u", (unsigned)number);
    return rte_ring_create_elem(name, SLOT_BYTES(item_bytes), RING_ITEMS, SOCKET_ID_ANY,
                                RING_F_SP_ENQ | RING_F_SC_DEQ);
}

int lanes_open(struct lanes *lanes, struct error *error)
{
    bool made = (lanes->outbox = make_ring(LANES_MAX, sizeof(struct letter)));
    for (size_t i = 0; made && i < lanes->shared->plans.lane_count; i++)
        made = (lanes->sightings[i] = make_ring(i, sizeof(struct sighting)));
    return made ? 0
                : error_set(error, "cannot make a ring: %s; give DPDK more memory",
                            rte_strerror(rte_errno));
}

void lanes_close(struct lanes *lanes)
{
    rte_ring_free(lanes->outbox);
    for (size_t i = 0; i < LANES_MAX; i++)
        rte_ring_free(lanes->sightings[i]);
}

void lanes_send(struct lanes *lanes, const struct frame *frame)
{
    struct letter letter = {.len = frame->len};
    memcpy(letter.data, frame->data, frame->len);
    ring_put(lanes->outbox, &letter, sizeof letter);
}

bool lanes_hear(struct lanes *lanes, size_t lane, struct sighting *sighting)
{
    return ring_take(lanes->sightings[lane], sighting, sizeof *sighting);
}

static void transmit(const struct lanes *lanes, uint16_t lane, struct rte_mbuf **buffers,
                     uint16_t count)
{
    uint16_t sent = count ? rte_eth_tx_burst(lanes->port->id, lane, buffers, count) : 0;
    if (unlikely(sent < count)) {
        rte_pktmbuf_free_bulk(buffers + sent, count - sent);
        packet_count(&lanes->shared->counts[lane].unsent, count - sent);
    }
}

static void send_letter(const struct lanes *lanes)
{
    struct letter letter;
    struct rte_mbuf *buffer;
    if (!ring_take(lanes->outbox, &letter, sizeof letter) ||
        !(buffer = rte_pktmbuf_alloc(lanes->port->pool)))
        return;
    memcpy(rte_pktmbuf_mtod(buffer, void *), letter.data, letter.len);
    buffer->pkt_len = buffer->data_len = (uint16_t)letter.len;
    transmit(lanes, 0, &buffer, 1);
}

/* For a burst that is not simply forwarded. Returns how many buffers are left to send. */
static uint16_t sort_out(const struct lanes *lanes, uint16_t lane, const struct packet_burst *burst,
                         struct rte_mbuf **buffers)
{
    for (size_t i = 0; i < burst->sighting_count; i++)
        ring_put(lanes->sightings[lane], &burst->sightings[i], sizeof burst->sightings[i]);
    uint16_t kept = 0;
    for (size_t i = 0; i < burst->count; i++) {
        struct rte_mbuf *buffer = buffers[i];
        if (burst->dropped >> i & 1 || buffer->nb_segs > 1) {
            rte_pktmbuf_free(buffer);
            continue;
        }
        buffer->pkt_len = buffer->data_len = (uint16_t)burst->frames[i].len;
        buffers[kept++] = buffer;
    }
    return kept;
}

static int run_lane(void *argument)
{
    const struct lanes *lanes = argument;
    struct shared *shared = lanes->shared;
    const uint16_t lane = (uint16_t)rte_lcore_index(-1), port = lanes->port->id;
    struct packet_context context = {
        .site = shared->site, .flows = shared->flows, .counts = &shared->counts[lane].packets};
    struct rte_mbuf *buffers[PACKET_BURST];
    struct packet_burst burst;
    unsigned idle_polls = 0;

    while (!atomic_load_explicit(&shared->is_stopping, memory_order_relaxed)) {
        context.plan = plans_take(&shared->plans, lane);
        context.now_s = atomic_load_explicit(&shared->now_s, memory_order_relaxed);
        if (!lane && unlikely(!rte_ring_empty(lanes->outbox))) {
            send_letter(lanes);
            idle_polls = 0;
        }
        uint16_t count = rte_eth_rx_burst(port, lane, buffers, PACKET_BURST);
        if (!count) {
            if (idle_polls < IDLE_POLLS)
                idle_polls++;
            else if (lanes->idle_sleep_us)
                usleep((useconds_t)lanes->idle_sleep_us);
            continue;
        }
        idle_polls = 0;
        burst.count = count;
        for (size_t i = 0; i < count; i++) {
            burst.frames[i] =
                (struct frame){rte_pktmbuf_mtod(buffers[i], uint8_t *), buffers[i]->data_len};
            __builtin_prefetch(burst.frames[i].data);
        }
        packet_steer(&context, &burst);
        if (unlikely(burst.dropped || burst.has_answers))
            count = sort_out(lanes, lane, &burst, buffers);
        transmit(lanes, lane, buffers, count);
    }
    return 0;
}

void lanes_run(struct lanes *lanes)
{
    rte_eal_mp_remote_launch(run_lane, lanes, CALL_MAIN);
    rte_eal_mp_wait_lcore();
}
