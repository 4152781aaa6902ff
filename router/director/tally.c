#include "router/director/tally.h"

#include "proto/prometheus.h"

#define METRIC(name) "warmpath_director_" name

static const char *const outcome_names[OUTCOME_COUNT] = {
    [OUTCOME_FORWARDED] = "forwarded", [OUTCOME_TOO_BIG] = "too_big",
    [OUTCOME_ANSWERED] = "answered",   [OUTCOME_HEARD] = "heard",
    [OUTCOME_NOT_OURS] = "not_ours",   [OUTCOME_UNSUPPORTED] = "unsupported",
    [OUTCOME_FRAGMENT] = "fragment",   [OUTCOME_MALFORMED] = "malformed",
    [OUTCOME_TRUNCATED] = "truncated", [OUTCOME_NO_BACKEND] = "no_backend",
};

/* Adds up the same counter of every lane, given the first lane's. */
static uint64_t sum(const struct shared *shared, const _Atomic uint64_t *first)
{
    uint64_t total = 0;
    for (size_t i = 0; i < shared->plans.lane_count; i++)
        total += *(const _Atomic uint64_t *)((const char *)first + i * sizeof *shared->counts);
    return total;
}

uint64_t tally_outcome(const struct shared *shared, enum outcome outcome)
{
    return sum(shared, &shared->counts->packets.outcomes[outcome]);
}

static void put_packets(struct buf *out, const struct shared *shared, uint64_t missed)
{
    prometheus_family(out, METRIC("packets_total"), "counter", "Frames read, by what was done.");
    for (enum outcome outcome = 0; outcome < OUTCOME_COUNT; outcome++)
        prometheus_sample(out, METRIC("packets_total"),
                          (const char *const[]){"outcome", outcome_names[outcome], nullptr},
                          (double)tally_outcome(shared, outcome));
    prometheus_single(out, METRIC("missed_packets_total"), "counter",
                      "Frames that the device dropped before they were read.", (double)missed);
    prometheus_single(out, METRIC("unsent_packets_total"), "counter",
                      "Frames that the device had no room to send.",
                      (double)sum(shared, &shared->counts->unsent));
    prometheus_single(out, METRIC("untracked_packets_total"), "counter",
                      "Packets forwarded by hash alone, as the flow table had no room.",
                      (double)sum(shared, &shared->counts->packets.untracked));
}

enum backend_figure { FIGURE_UP, FIGURE_FLOWS, FIGURE_SYNS };

static void put_backends(struct buf *out, const struct shared *shared, const struct roster *roster)
{
    static const struct {
        const char *name, *type, *help;
    } families[] = {
        [FIGURE_UP] = {METRIC("backend_up"), "gauge", "Whether it gets new flows."},
        [FIGURE_FLOWS] = {METRIC("backend_flows"), "gauge", "Its open flows."},
        [FIGURE_SYNS] = {METRIC("backend_syns_total"), "counter", "New flows sent to it."},
    };
    uint32_t open[FLOWS_BACKENDS] = {};
    flows_count(&shared->flows, shared->now_s, open);
    for (size_t family = 0; family < COUNT(families); family++) {
        prometheus_family(out, families[family].name, families[family].type, families[family].help);
        for (size_t i = 0; i < FLOWS_BACKENDS; i++) {
            const struct backend *backend = &roster->backends[i];
            if (!backend->is_listed && !open[i])
                continue;
            char ip[INET6_ADDRSTRLEN];
            const char *const labels[] = {"backend",
                                          site_format_ip(&shared->site, &backend->ip, ip), nullptr};
            const uint64_t figures[] = {[FIGURE_UP] = backend_takes_flows(backend),
                                        [FIGURE_FLOWS] = open[i],
                                        [FIGURE_SYNS] =
                                            sum(shared, &shared->counts->packets.opened[i])};
            prometheus_sample(out, families[family].name, labels, (double)figures[family]);
        }
    }
}

void tally_put_metrics(struct buf *out, const struct shared *shared, const struct roster *roster,
                       bool holds_vip, uint64_t missed)
{
    prometheus_single(out, METRIC("holds_vip"), "gauge",
                      "1 if this director answers for the VIP, and 0 if it stands by.", holds_vip);
    put_packets(out, shared, missed);
    put_backends(out, shared, roster);
}
