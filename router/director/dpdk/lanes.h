/* One loop on each of DPDK's cores: read a burst from its queue, steer it, and send it back. */
#pragma once

#include "router/director/dpdk/port.h"
#include "router/director/shared.h"

struct lanes {
    struct shared *shared;
    const struct port *port;
    int64_t idle_sleep_us;
    /* Each ring has one writer and one reader, so neither can hold the other up. */
    struct rte_ring *outbox, *sightings[LANES_MAX];
};

/* Makes the rings, once the first three fields are set. Close it even if this fails. */
int lanes_open(struct lanes *lanes, struct error *error);
void lanes_close(struct lanes *lanes);

/* On DPDK's main core, which runs one of them. Returns once `is_stopping` is set. */
void lanes_run(struct lanes *lanes);

/* For the control thread. A frame is at most FRAME_ROOM_MIN long, and is lost if there is no room.
 */
void lanes_send(struct lanes *lanes, const struct frame *frame);
/* For the control thread. False once that lane has heard nothing more. */
bool lanes_hear(struct lanes *lanes, size_t lane, struct sighting *sighting);
