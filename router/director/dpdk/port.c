#include "router/director/dpdk/port.h"

#include <rte_errno.h>
#include <rte_ethdev.h>
#include <unistd.h>

#include "router/director/host.h"

enum {
    RING_FRAMES = 1024,
    POOL_CACHE_FRAMES = 256,
    LINK_OVERHEAD_BYTES = RTE_ETHER_HDR_LEN + 2 * RTE_VLAN_HLEN + RTE_ETHER_CRC_LEN,
};

/* Buses other than PCI may offer ports that nobody named. Those have no arguments. */
static int find(struct port *port, struct rte_eth_dev_info *info, const char *device,
                struct error *error)
{
    for (uint16_t id = rte_eth_find_next_owned_by(0, RTE_ETH_DEV_NO_OWNER); id < RTE_MAX_ETHPORTS;
         id = rte_eth_find_next_owned_by(id + 1, RTE_ETH_DEV_NO_OWNER)) {
        struct rte_eth_dev_info other;
        if (rte_eth_dev_info_get(id, &other) || !rte_dev_devargs(other.device))
            continue;
        if (port->id != RTE_MAX_ETHPORTS) {
            port->id = RTE_MAX_ETHPORTS;
            return error_set(error, "%s has several ports; choose one in its arguments", device);
        }
        port->id = id;
        *info = other;
    }
    return port->id == RTE_MAX_ETHPORTS ? host_explain_missing(device, error) : 0;
}

static int make_pool(struct port *port, unsigned frames, uint16_t mtu, struct error *error)
{
    /* Drivers round a buffer down to whole KiB. */
    unsigned room = RTE_MAX(RTE_ALIGN_CEIL(mtu + LINK_OVERHEAD_BYTES, 1024), 2048);
    port->pool = rte_pktmbuf_pool_create("frames", frames, POOL_CACHE_FRAMES, 0,
                                         room + RTE_PKTMBUF_HEADROOM, (int)rte_socket_id());
    if (!port->pool)
        return error_set(error,
                         "cannot make %u packet buffers: %s; reserve more huge pages, or with "
                         "--no-huge give DPDK more MiB with -m",
                         frames, rte_strerror(rte_errno));
    return 0;
}

static int start(struct port *port, const struct rte_eth_dev_info *info, uint16_t lane_count,
                 uint16_t mtu, struct error *error)
{
    struct rte_eth_conf conf = {.rxmode.mtu = mtu};
    conf.txmode.offloads = info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
    if (lane_count > 1)
        conf.rx_adv_conf.rss_conf.rss_hf =
            info->flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP);
    if (conf.rx_adv_conf.rss_conf.rss_hf)
        conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;

    uint16_t rx_frames = RING_FRAMES, tx_frames = RING_FRAMES;
    int status = rte_eth_dev_configure(port->id, lane_count, lane_count, &conf);
    if (status)
        return error_set(error, "it refuses %u queues with an MTU of %u (%s); see -l and --mtu",
                         lane_count, mtu, rte_strerror(-status));
    status = rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &rx_frames, &tx_frames);
    if (!status &&
        make_pool(port, lane_count * (rx_frames + tx_frames + 2 * POOL_CACHE_FRAMES), mtu, error))
        return -1;
    unsigned socket = (unsigned)rte_eth_dev_socket_id(port->id);
    for (uint16_t queue = 0; queue < lane_count && !status; queue++)
        status = rte_eth_rx_queue_setup(port->id, queue, rx_frames, socket, nullptr, port->pool)
                     ?: rte_eth_tx_queue_setup(port->id, queue, tx_frames, socket, nullptr);
    if (status || (status = rte_eth_dev_start(port->id)))
        return error_set(error, "it does not start: %s; see DPDK's messages above",
                         rte_strerror(-status));
    return 0;
}

static int prepare(struct port *port, const struct rte_eth_dev_info *info, uint16_t lane_count,
                   uint16_t mtu, struct site *site, struct error *error)
{
    /* The kernel spreads frames over all of af_packet's queues, whether or not they are read. */
    bool is_shared = !strcmp(info->driver_name, "net_af_packet");
    uint16_t queues = RTE_MIN(info->max_rx_queues, info->max_tx_queues);
    if (lane_count > queues || (is_shared && lane_count < queues))
        return error_set(error,
                         "its queues (%u) do not match DPDK's cores (%u); list the cores with -l%s",
                         queues, lane_count, is_shared ? ", and give as many qpairs=" : "");

    struct rte_ether_addr mac;
    rte_eth_macaddr_get(port->id, &mac);
    memcpy(&site->address_mac, &mac, sizeof site->address_mac);
    site->vip_mac = site->address_mac;
    if (is_shared && (port->membership = host_share_interface(site, info->if_index, error)) < 0)
        return -1;
    /* A driver that names an interface, as mlx5 does, has the kernel's own MAC. */
    if ((!info->if_index && host_check_address_is_spare(site, error)) ||
        start(port, info, lane_count, mtu, error))
        return -1;
    /* Solicitations come by multicast. A driver without this call has no filter to open. */
    int status = site->is_v6 ? rte_eth_allmulticast_enable(port->id) : 0;
    if (status && status != -ENOTSUP)
        return error_set(error, "it refuses multicast, which IPv6 needs: %s",
                         rte_strerror(-status));
    return 0;
}

int port_open(struct port *port, const char *device, uint16_t lane_count, uint16_t mtu,
              struct site *site, struct error *error)
{
    *port = (struct port){.id = RTE_MAX_ETHPORTS, .membership = -1};
    struct rte_eth_dev_info info = {.driver_name = ""};
    if (find(port, &info, device, error))
        return -1;
    return prepare(port, &info, lane_count, mtu, site, error) ? error_wrap(error, "%s", device) : 0;
}

void port_close(struct port *port)
{
    if (port->id != RTE_MAX_ETHPORTS) {
        rte_eth_dev_stop(port->id);
        rte_eth_dev_close(port->id);
    }
    rte_mempool_free(port->pool);
    if (port->membership >= 0)
        close(port->membership);
}

uint64_t port_missed(const struct port *port)
{
    struct rte_eth_stats stats;
    return rte_eth_stats_get(port->id, &stats) ? 0 : stats.imissed;
}
