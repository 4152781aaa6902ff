#include <errno.h>
#include <pthread.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/random.h>

#include "common/log.h"
#include "router/director/dpdk/control.h"
#include "router/director/eal_words.h"
#include "router/director/host.h"

struct director {
    struct shared shared;
    struct settings settings;
    int argc;
    char **argv;
    struct eal_words eal;
    cpu_set_t allowed_cpus; /* as they were before DPDK pinned this thread */
    struct port port;
    struct lanes lanes;
};

static int start_dpdk(struct eal_words *eal, struct error *error)
{
    if (rte_eal_init(eal->count, eal->words) >= 0)
        return 0;
    if (rte_errno == ENODEV || rte_errno == ENOTSUP)
        return host_explain_missing(eal->device, error);
    const char *fix = "see its messages above";
    if (rte_errno == EACCES || rte_errno == ENOMEM)
        fix = "it needs huge pages: reserve some with `dpdk-hugepages.py --setup 1G` and run as "
              "root, or do without by giving --no-huge -m 256";
    else if (rte_errno == EINVAL)
        fix = "check the options before --, and that -l names cores that this process may use";
    return error_set(error, "DPDK did not start; %s", fix);
}

/* On the cores that have no lane, if there are any. */
static int start_control(const struct director *director, struct control *control,
                         pthread_t *thread, struct error *error)
{
    cpu_set_t spare = director->allowed_cpus;
    for (unsigned core = rte_get_next_lcore(-1, 0, 0); core < RTE_MAX_LCORE;
         core = rte_get_next_lcore(core, 0, 0)) {
        cpu_set_t taken = rte_lcore_cpuset(core);
        CPU_AND(&taken, &taken, &spare);
        CPU_XOR(&spare, &spare, &taken);
    }
    int status = pthread_create(thread, nullptr, control_run, control);
    if (status)
        return error_set(error, "cannot start a thread: %s", strerror(status));
    pthread_setaffinity_np(*thread, sizeof spare,
                           CPU_COUNT(&spare) ? &spare : &director->allowed_cpus);
    return 0;
}

static int serve(struct director *director, struct error *error)
{
    struct control *control =
        control_new(&director->settings, director->argc, director->argv, &director->lanes, error);
    if (!control)
        return -1;
    pthread_t thread;
    int result = start_control(director, control, &thread, error);
    if (!result) {
        lanes_run(&director->lanes);
        pthread_join(thread, nullptr);
        result = control_leave_state(control, error);
    }
    control_free(control);
    return result;
}

static int serve_on_device(struct director *director, struct error *error)
{
    const struct settings *settings = &director->settings;
    struct shared *shared = &director->shared;
    unsigned lane_count = rte_lcore_count();
    if (lane_count > LANES_MAX)
        return error_set(error, "DPDK has more than %d cores; list fewer with -l", LANES_MAX);
    uint64_t secret;
    if (getentropy(&secret, sizeof secret) ||
        flows_init(&shared->flows, (size_t)settings->flows,
                   (uint32_t)(settings->flow_timeout_us / SECOND_US), secret))
        return error_set(error, "cannot make a table for --flows: %s", strerror(errno));
    plans_init(&shared->plans, lane_count);
    shared->site = settings->site;
    director->lanes = (struct lanes){
        .shared = shared, .port = &director->port, .idle_sleep_us = settings->idle_sleep_us};

    bool failed = port_open(&director->port, director->eal.device, (uint16_t)lane_count,
                            (uint16_t)settings->mtu, &shared->site, error) ||
                  lanes_open(&director->lanes, error) || serve(director, error);
    lanes_close(&director->lanes);
    port_close(&director->port);
    flows_free(&shared->flows);
    return failed ? -1 : 0;
}

/* Returns the exit status. */
static int run(struct director *director, struct error *error)
{
    struct settings *settings = &director->settings;
    enum options_result parsed = settings_read(settings, director->argc, director->argv, error);
    if (parsed == OPTIONS_ANSWERED)
        return 0;
    if (parsed == OPTIONS_BAD ||
        eal_words_make(&director->eal, director->argv, settings->eal_word_count, error))
        return 2;
    log_set_level(settings->log_level);
    signal(SIGPIPE, SIG_IGN);
    sched_getaffinity(0, sizeof director->allowed_cpus, &director->allowed_cpus);
    if (start_dpdk(&director->eal, error))
        return 1;
    int result = serve_on_device(director, error);
    rte_eal_cleanup();
    return result ? 1 : 0;
}

int main(int argc, char **argv)
{
    static struct director director;
    director.argc = argc;
    director.argv = argv;
    struct error error;
    int status = run(&director, &error);
    if (status)
        fprintf(stderr, "warmpath-director: %s\n", error.message);
    return status;
}
