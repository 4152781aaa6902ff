/* The options of discovery, and of waiting for a fleet to scale from zero. */
#pragma once

#include "cluster/discovery/source.h"

struct membership_settings {
    struct discovery_settings discovery;
    int64_t worker_wait_us;
};

#define SERVICE_ACCOUNT "/var/run/secrets/kubernetes.io/serviceaccount"

/* Rows for a table of options. */
/* clang-format off */
#define MEMBERSHIP_OPTIONS(settings)                                                               \
    {"k8s-service", OPTION_LIST, &(settings)->discovery.services, "NS/NAME[:PORT]",                \
     .help = "A Kubernetes Service whose ready pods are workers. Repeats."},                       \
    {"k8s-api", OPTION_TEXT, &(settings)->discovery.api, "URL",                                    \
     .help = "The API server, in place of KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT."},  \
    {"k8s-token-file", OPTION_TEXT, &(settings)->discovery.token_file, "FILE",                     \
     SERVICE_ACCOUNT "/token", .help = "Its bearer token, read again for each request."},          \
    {"k8s-ca-file", OPTION_TEXT, &(settings)->discovery.ca_file, "FILE",                           \
     SERVICE_ACCOUNT "/ca.crt", .help = "The PEM certificates to trust for it."},                  \
    {"k8s-resync", OPTION_DURATION, &(settings)->discovery.resync_us, "DURATION", "30s",           \
     "Between full lists, which mend a watch that has gone silent.", .min = 10 * MILLISECOND_US},  \
    {"worker-dns", OPTION_LIST, &(settings)->discovery.names, "URL",                               \
     .help = "A URL whose host's every address is a worker. Repeats."},                            \
    {"dns-interval", OPTION_DURATION, &(settings)->discovery.dns_interval_us, "DURATION", "5s",    \
     "Between lookups of those hosts.", .min = 10 * MILLISECOND_US},                               \
    {"ip-family", OPTION_CHOICE, &(settings)->discovery.ip_family, nullptr, "ipv4",                   \
     "Which address to use of a discovered worker that has both.", .choices = ip_family_names},    \
    {"discovery-timeout", OPTION_DURATION, &(settings)->discovery.timeout_us, "DURATION", "10s",   \
     "For an answer of the API server, and for the first round of discovery.",                     \
     .min = MILLISECOND_US},                                                                       \
    {"worker-wait", OPTION_DURATION, &(settings)->worker_wait_us, "DURATION", "5m",                \
     .help = "How long a call waits for a discovered fleet to scale from zero."}
/* clang-format on */
