#include "router/director/roster.h"

#include <assert.h>

/* How much later than the first a backend may answer ARP, and still be waited for. */
constexpr int64_t MAC_WAIT_US = 2 * SECOND_US;

static struct backend *find(struct roster *roster, const struct ip_address *ip)
{
    for (size_t i = 0; i < FLOWS_BACKENDS && roster->backends[i].last_listing; i++)
        if (ip_equal(&roster->backends[i].ip, ip))
            return &roster->backends[i];
    return nullptr;
}

static struct backend *longest_unused(struct roster *roster)
{
    struct backend *oldest = &roster->backends[0];
    for (size_t i = 1; i < FLOWS_BACKENDS; i++)
        if (roster->backends[i].last_listing < oldest->last_listing)
            oldest = &roster->backends[i];
    return oldest;
}

void roster_list(struct roster *roster, const struct ip_address *ips, size_t count)
{
    assert(count <= MAGLEV_MEMBERS_MAX);
    roster->listings++;
    for (size_t i = 0; i < count; i++) {
        struct backend *backend = find(roster, &ips[i]);
        if (!backend) {
            backend = longest_unused(roster);
            *backend = (struct backend){.ip = ips[i]};
        }
        backend->last_listing = roster->listings;
    }
    for (size_t i = 0; i < FLOWS_BACKENDS; i++) {
        struct backend *backend = &roster->backends[i];
        backend->is_listed = backend->last_listing == roster->listings;
        if (!backend->is_listed) {
            backend->health = BACKEND_UNKNOWN;
            backend->missed_probe = false;
        }
    }
}

bool roster_hear(struct roster *roster, const struct sighting *sighting, int64_t now_us)
{
    struct backend *backend = find(roster, &sighting->ip);
    if (!backend || (backend->has_mac && mac_equal(&backend->mac, &sighting->mac)))
        return false;
    backend->mac = sighting->mac;
    backend->has_mac = true;
    if (!roster->first_heard_us)
        roster->first_heard_us = now_us;
    return true;
}

bool backend_take_probe(struct backend *backend, int status)
{
    enum backend_health before = backend->health;
    if (status >= 0)
        backend->health = status == 200 ? BACKEND_READY : BACKEND_NOT_READY;
    else if (backend->missed_probe)
        backend->health = BACKEND_UNREACHABLE;
    backend->missed_probe = status < 0;
    return backend->health != before;
}

bool roster_takes_flows(const struct roster *roster)
{
    for (size_t i = 0; i < FLOWS_BACKENDS; i++)
        if (backend_takes_flows(&roster->backends[i]))
            return true;
    return false;
}

bool roster_is_complete(const struct roster *roster, int64_t now_us)
{
    bool waits_for_macs = now_us - roster->first_heard_us < MAC_WAIT_US;
    for (size_t i = 0; i < FLOWS_BACKENDS; i++) {
        const struct backend *backend = &roster->backends[i];
        if ((backend->is_listed && backend->health == BACKEND_UNKNOWN) ||
            (backend->health == BACKEND_READY && !backend->has_mac && waits_for_macs))
            return false;
    }
    return roster_takes_flows(roster);
}

const struct backend *roster_find_mac(const struct roster *roster, const struct mac *mac)
{
    for (size_t i = 0; i < FLOWS_BACKENDS; i++) {
        const struct backend *backend = &roster->backends[i];
        if (backend->is_listed && backend->has_mac && mac_equal(&backend->mac, mac))
            return backend;
    }
    return nullptr;
}

void roster_write_plan(const struct roster *roster, struct plan *plan)
{
    struct maglev_member members[MAGLEV_MEMBERS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < FLOWS_BACKENDS; i++) {
        plan->macs[i] = roster->backends[i].mac;
        plan->takes_flows[i] = backend_takes_flows(&roster->backends[i]);
        if (plan->takes_flows[i])
            members[count++] = (struct maglev_member){roster->backends[i].ip, (uint16_t)i};
    }
    maglev_fill(&plan->table, members, count);
}
