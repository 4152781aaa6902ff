/* The one device, with a pair of queues for each lane. */
#pragma once

#include "common/error.h"
#include "router/director/site.h"

struct port {
    uint16_t id;
    struct rte_mempool *pool;
    int membership; /* see host_share_interface(); -1 if the kernel does not see the frames */
};

/* Starts the port that `device` gave DPDK, and fills in the site's MACs. Close it even if this
 * fails. */
int port_open(struct port *port, const char *device, uint16_t lane_count, uint16_t mtu,
              struct site *site, struct error *error);
void port_close(struct port *port);

/* How many frames it has dropped before a lane could read them. */
uint64_t port_missed(const struct port *port);
