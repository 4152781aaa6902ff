#include "router/director/host.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/str.h"

static bool is_same(const struct site *site, const struct ip_address *ip,
                    const struct sockaddr *address)
{
    if (!address || address->sa_family != (site->is_v6 ? AF_INET6 : AF_INET))
        return false;
    return site->is_v6 ? !memcmp(&((const struct sockaddr_in6 *)address)->sin6_addr, ip, 16)
                       : !memcmp(&((const struct sockaddr_in *)address)->sin_addr, ip, 4);
}

/* Leaves `name` empty if no interface has `ip`. */
static int find_interface(const struct site *site, const struct ip_address *ip,
                          char name[IF_NAMESIZE], struct error *error)
{
    struct ifaddrs *all;
    *name = 0;
    if (getifaddrs(&all))
        return error_set(error, "cannot list this host's addresses: %s", strerror(errno));
    for (const struct ifaddrs *one = all; one; one = one->ifa_next)
        if (is_same(site, ip, one->ifa_addr))
            snprintf(name, IF_NAMESIZE, "%s", one->ifa_name);
    freeifaddrs(all);
    return 0;
}

/* A kernel that has the VIP would answer ARP for it, and so draw the flows to itself. */
static int check_vip_is_absent(const struct site *site, struct error *error)
{
    char name[IF_NAMESIZE], text[INET6_ADDRSTRLEN];
    if (find_interface(site, &site->vip, name, error))
        return -1;
    if (!*name)
        return 0;
    return error_set(error,
                     "this host has the VIP, so its own stack would reset flows; remove "
                     "it with `ip address del %s dev %s`, and keep routers on other hosts",
                     site_format_ip(site, &site->vip, text), name);
}

int host_check_address_is_spare(const struct site *site, struct error *error)
{
    char name[IF_NAMESIZE], text[INET6_ADDRSTRLEN];
    if (find_interface(site, &site->address, name, error))
        return -1;
    if (!*name)
        return 0;
    return error_set(error,
                     "%s is this host's address on %s, and answering for it here would cut the "
                     "host off; give --address a spare one",
                     site_format_ip(site, &site->address, text), name);
}

/* The same after a restart, so that neighbours' caches stay right. */
static void derive_vip_mac(struct site *site)
{
    enum { GROUP = 1, LOCALLY_ADMINISTERED = 2 };
    uint64_t hash = XXH3_64bits_withSeed(&site->vip, sizeof site->vip,
                                         XXH3_64bits(&site->address_mac, sizeof site->address_mac));
    memcpy(&site->vip_mac, &hash, sizeof site->vip_mac);
    site->vip_mac.bytes[0] = (site->vip_mac.bytes[0] & ~GROUP) | LOCALLY_ADMINISTERED;
}

/* With no protocol, it receives nothing. */
static int open_packet_socket(void)
{
    return socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
}

static int join(int descriptor, unsigned interface_index, unsigned short type, struct mac mac)
{
    struct packet_mreq request = {(int)interface_index, type, .mr_alen = sizeof mac};
    memcpy(request.mr_address, &mac, sizeof mac);
    return setsockopt(descriptor, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &request, sizeof request);
}

int host_share_interface(struct site *site, unsigned interface_index, struct error *error)
{
    if (check_vip_is_absent(site, error))
        return -1;
    derive_vip_mac(site);
    int descriptor = open_packet_socket();
    if (descriptor >= 0 && !join(descriptor, interface_index, PACKET_MR_UNICAST, site->vip_mac) &&
        (!site->is_v6 || !join(descriptor, interface_index, PACKET_MR_ALLMULTI, (struct mac){})))
        return descriptor;
    error_set(error, "cannot add the VIP's MAC to the interface: %s", strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
    return -1;
}

static int explain_virtual(const char *device, struct error *error)
{
    const char *option = strstr(device, "iface=");
    if (option) {
        char name[IF_NAMESIZE + 1];
        option += strlen("iface=");
        snprintf(name, sizeof name, "%.*s", (int)strcspn(option, ","), option);
        if (!if_nametoindex(name))
            return error_set(error, "there is no interface %s; `ip link` lists them", name);
        int descriptor = open_packet_socket();
        if (descriptor < 0)
            return error_set(error, "opening %s needs CAP_NET_RAW; run as root, or grant that",
                             name);
        close(descriptor);
    }
    return error_set(error, "check its arguments against DPDK's messages above, and that its "
                            "driver is installed (Debian's are named librte-net-*)");
}

int host_explain_missing(const char *device, struct error *error)
{
    if (str_starts(str_from(device), "net_"))
        explain_virtual(device, error);
    else
        error_set(error,
                  "`dpdk-devbind.py --status` lists the NICs, and `dpdk-devbind.py --bind vfio-pci "
                  "ADDRESS` hands one to DPDK; run as root or with access to /dev/vfio, and "
                  "without --no-pci");
    return error_wrap(error, "DPDK could not open %s", device);
}
