#include "router/director/settings.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/str.h"
#include "proto/address.h"

constexpr int64_t FLOW_TIMEOUT_MAX_US = 7 * 24 * 3600 * SECOND_US;

static const char summary[] =
    "Gives the routers on one layer-2 segment a single address, with direct server return.\n"
    "EAL-OPTIONS are DPDK's: they name the cores (-l) and one device (-a or --vdev).";

static const char examples[] =
    "  warmpath-director -l 2-3 --in-memory -a 0000:3b:00.0 -- \\\n"
    "      --vip 10.0.0.100:8080 --address 10.0.0.9 --backend 10.0.0.11 --backend 10.0.0.12\n"
    "  warmpath-director -l 0 --no-huge -m 256 --no-shconf --vdev=net_af_packet0,iface=eth0 -- \\\n"
    "      --config director.yaml";

/* The options that are read further. */
struct texts {
    const char *vip, *address, *admin, *state;
    struct option_list backends;
};

static int read_ip(struct ip_address *ip, bool is_v6, const char *text, struct error *error)
{
    *ip = (struct ip_address){};
    if (inet_pton(is_v6 ? AF_INET6 : AF_INET, text, ip) != 1)
        return error_set(error, "'%s' is not an IPv%d address", text, is_v6 ? 6 : 4);
    if (ip_equal(ip, &(struct ip_address){}) || ip->bytes[0] >= (is_v6 ? 0xff : 224))
        return error_set(error, "%s is not the address of one host", text);
    return 0;
}

static int read_vip(struct site *site, const char *text, struct error *error)
{
    const char *colon = strrchr(text, ':');
    char *end = nullptr, host[ADDRESS_TEXT_BYTES];
    long port = colon ? strtol(colon + 1, &end, 10) : 0;
    site->is_v6 = text[0] == '[';
    if (port < 1 || port > UINT16_MAX || *end ||
        (site->is_v6 ? colon[-1] != ']' : strchr(text, ':') != colon))
        return error_set(error, "'%s' is not IP:PORT or [IPV6]:PORT", text);
    site->port = htons((uint16_t)port);
    int brackets = site->is_v6;
    snprintf(host, sizeof host, "%.*s", (int)(colon - text) - 2 * brackets, text + brackets);
    return read_ip(&site->vip, site->is_v6, host, error);
}

static int read_backends(struct settings *settings, const struct option_list *texts,
                         struct error *error)
{
    if (texts->count > MAGLEV_MEMBERS_MAX)
        return error_set(error, "there are more than %d", MAGLEV_MEMBERS_MAX);
    for (size_t i = 0; i < texts->count; i++) {
        struct ip_address *ip = &settings->backends[settings->backend_count++];
        if (read_ip(ip, settings->site.is_v6, texts->items[i], error))
            return -1;
        if (ip_equal(ip, &settings->site.vip) || ip_equal(ip, &settings->site.address))
            return error_set(error, "%s is the director's own address", texts->items[i]);
        for (size_t j = 0; j < i; j++)
            if (ip_equal(ip, &settings->backends[j]))
                return error_set(error, "%s is listed twice", texts->items[i]);
    }
    return 0;
}

static int read_texts(struct settings *settings, const struct texts *texts, struct error *error)
{
    struct site *site = &settings->site;
    if (!texts->vip || !texts->address || !texts->backends.count)
        return error_set(error, "%s is required; see --help",
                         !texts->vip       ? "--vip IP:PORT"
                         : !texts->address ? "--address IP"
                                           : "--backend IP");
    if (read_vip(site, texts->vip, error))
        return error_wrap(error, "--vip");
    if (read_ip(&site->address, site->is_v6, texts->address, error))
        return error_wrap(error, "--address");
    if (ip_equal(&site->address, &site->vip))
        return error_set(error, "--address may not be the VIP: the backends hold that too");
    if (read_backends(settings, &texts->backends, error))
        return error_wrap(error, "--backend");
    if (address_parse(&settings->admin, texts->admin, error))
        return error_wrap(error, "--admin");
    if (texts->state && snprintf(settings->state_path, PATH_MAX, "%s", texts->state) >= PATH_MAX)
        return error_set(error, "--state is too long for a path");
    if (settings->flow_timeout_us > FLOW_TIMEOUT_MAX_US)
        return error_set(error, "--flow-timeout may not be over 168h");
    if (settings->idle_sleep_us > 10 * MILLISECOND_US)
        return error_set(error, "--idle-sleep may not be over 10ms");
    return 0;
}

enum options_result settings_read(struct settings *settings, int argc, char **argv,
                                  struct error *error)
{
    *settings = (struct settings){};
    struct texts texts = {};
    const struct option_spec specs[] = {
        {"vip", OPTION_TEXT, &texts.vip, "IP:PORT",
         .help = "Where clients call. The routers listen on the same port."},
        {"address", OPTION_TEXT, &texts.address, "IP",
         .help = "This director's own address on the segment, from which it finds the routers."},
        {"backend", OPTION_LIST, &texts.backends, "IP",
         .help = "A router's own address. Repeats, and is read again on SIGHUP."},
        {"probe-port", OPTION_INT, &settings->probe_port, "PORT", "9090",
         "The routers' admin port, where /readyz is asked.", .min = 1, .max = UINT16_MAX},
        {"probe-interval", OPTION_DURATION, &settings->probe_interval_us, "DURATION", "1s",
         "Between probes of a router.", .min = 50 * MILLISECOND_US},
        {"probe-timeout", OPTION_DURATION, &settings->probe_timeout_us, "DURATION", "2s",
         "For a probe's answer.", .min = MILLISECOND_US},
        {"admin", OPTION_TEXT, &texts.admin, "HOST:PORT", "127.0.0.1:9091",
         .help = "Where /healthz, /readyz and /metrics are served, on the host's own network."},
        {"flows", OPTION_INT, &settings->flows, "N", "1048576",
         "How many flows the table has room for, at 16 bytes each.", .min = 1024, .max = 1 << 26},
        {"flow-timeout", OPTION_DURATION, &settings->flow_timeout_us, "DURATION", "2h",
         "How long a silent flow is sure of its place in the table.", .min = SECOND_US},
        {"state", OPTION_TEXT, &texts.state, "FILE",
         .help = "Where the flow table is left on stopping, for the next start to take up."},
        {"mtu", OPTION_INT, &settings->mtu, "BYTES", "1500", "The segment's MTU.", .min = 1280,
         .max = 9216},
        {"idle-sleep", OPTION_DURATION, &settings->idle_sleep_us, "DURATION", "100us",
         .help = "How long a core without packets sleeps between polls; 0s never does."},
        {"log-level", OPTION_CHOICE, &settings->log_level, nullptr, "info", "What to log.",
         .choices = log_level_names},
    };
    struct options options = {
        .usage = "warmpath-director EAL-OPTIONS -- --vip IP:PORT --address IP --backend IP... "
                 "[options]",
        .summary = summary,
        .examples = examples,
        .specs = specs,
        .count = COUNT(specs)};

    int separator = 0;
    for (int i = 1; i < argc && !separator; i++)
        separator = strcmp(argv[i], "--") ? 0 : i;
    settings->eal_word_count = MAX(separator - 1, 0);
    enum options_result result = options_parse(&options, argc - separator, argv + separator, error);
    if (result != OPTIONS_ANSWERED && !separator) {
        error_set(error, "give DPDK's options, then --, then the director's; see --help");
        result = OPTIONS_BAD;
    }
    if (result == OPTIONS_RUN && read_texts(settings, &texts, error))
        result = OPTIONS_BAD;
    options_free(&options);
    return result;
}
