/* The director's own options, which follow `--` on its command line. */
#pragma once

#include <limits.h>

#include "common/options.h"
#include "router/director/maglev.h"
#include "router/director/site.h"

struct settings {
    struct site site; /* without its MACs */
    struct ip_address backends[MAGLEV_MEMBERS_MAX];
    size_t backend_count;
    struct sockaddr_storage admin;
    int64_t probe_port, probe_interval_us, probe_timeout_us;
    int64_t flows, flow_timeout_us, mtu, idle_sleep_us;
    char state_path[PATH_MAX]; /* empty if there is none */
    int log_level;
    int eal_word_count; /* how many words follow the program's name and precede `--` */
};

/* Takes the whole command line. The result owns no memory. */
enum options_result settings_read(struct settings *settings, int argc, char **argv,
                                  struct error *error);
