#include "bench/overhead/measure.h"

#include <stdlib.h>
#include <unistd.h>

#include "bench/quantile.h"
#include "common/clock.h"
#include "proto/address.h"
#include "proto/prometheus.h"
#include "router/cli/children.h"
#include "router/cli/client.h"

constexpr int64_t START_US = 60 * SECOND_US;
constexpr int64_t RETRY_US = 20 * MILLISECOND_US;
enum { TOKEN_STREAMS = 64, LATENCY_SAMPLES_MIN = 200, WARM_UP_SHARE = 8 };

int measure_restart(struct rig *rig, struct proxy *proxy)
{
    struct driver *driver = &rig->driver;
    proxy_stop(proxy);
    if (proxy_start(proxy, &rig->stub, &rig->proxy_cores, &driver->error) ||
        driver_aim(driver, proxy->port))
        return -1;
    int64_t deadline_us = clock_now_us() + START_US;
    for (size_t count; driver_saturate(driver, 0, &count); usleep(RETRY_US)) {
        if (children_interrupted() || proxy_check(proxy, &driver->error))
            return -1;
        if (clock_now_us() > deadline_us)
            return error_wrap(&driver->error, "no request got through in a minute");
    }
    return 0;
}

/* Opens the connections on both sides, which is not what is measured. */
static int warm_up(struct rig *rig, uint16_t port)
{
    size_t count;
    return driver_aim(&rig->driver, port) ||
           driver_saturate(&rig->driver, rig->round_us / WARM_UP_SHARE, &count);
}

static int time_requests(struct rig *rig, struct proxy *proxy, double *cpu_us, size_t *count)
{
    double before_us = proxy_read_usage(proxy).cpu_us;
    if (driver_saturate(&rig->driver, rig->round_us, count))
        return -1;
    *cpu_us = (proxy_read_usage(proxy).cpu_us - before_us) / (double)*count;
    return 0;
}

int measure_request(struct rig *rig, struct proxy *proxy, double figures[MEASURE_FIGURES_MAX])
{
    size_t count;
    return warm_up(rig, proxy->port) || time_requests(rig, proxy, &figures[0], &count);
}

static int read_lock_us(struct rig *rig, const struct proxy *proxy, double *held_us)
{
    char address[ADDRESS_TEXT_BYTES];
    struct prometheus_line line;
    snprintf(address, sizeof address, "http://127.0.0.1:%u/metrics", proxy->spare_port);
    struct client_call call = {.url = address, .timeout_us = START_US};
    bool found = false, failed = client_call(&call, &rig->driver.error);
    for (struct str text = buf_str(&call.reply);
         !failed && !found && prometheus_next(&text, &line);)
        if ((found = str_is(line.name, "warmpath_lock_held_seconds_total")))
            *held_us = line.value * SECOND_US;
    buf_free(&call.reply);
    return found ? 0 : failed ? -1 : error_set(&rig->driver.error, "it does not time its lock");
}

int measure_lock(struct rig *rig, struct proxy *proxy, double figures[MEASURE_FIGURES_MAX])
{
    size_t count;
    double before_us = 0, after_us = 0;
    if (warm_up(rig, proxy->port) || read_lock_us(rig, proxy, &before_us) ||
        time_requests(rig, proxy, &figures[0], &count) || read_lock_us(rig, proxy, &after_us))
        return -1;
    figures[1] = (after_us - before_us) / (double)count;
    return 0;
}

int measure_token(struct rig *rig, struct proxy *proxy, double figures[MEASURE_FIGURES_MAX])
{
    struct driver *driver = &rig->driver;
    if (driver_aim(driver, proxy->port) || driver_open_streams(driver, TOKEN_STREAMS))
        return -1;
    double before_us = proxy_read_usage(proxy).cpu_us, events = 0;
    int64_t end_us = clock_now_us() + rig->round_us;
    do {
        if (driver_pass_tokens(driver))
            return -1;
        events += TOKEN_STREAMS;
    } while (clock_now_us() < end_us);
    figures[0] = (proxy_read_usage(proxy).cpu_us - before_us) / events;
    return driver_end_streams(driver);
}

struct latency {
    double p50_us, p99_us;
};

static int time_replies(struct rig *rig, uint16_t port, double gap_us, struct latency *latency)
{
    size_t count = (size_t)MAX((double)rig->round_us / gap_us, LATENCY_SAMPLES_MIN);
    double *latencies_us = calloc(count, sizeof *latencies_us);
    if (!latencies_us)
        return error_set(&rig->driver.error, "out of memory");
    /* Or the worst bursts, which make the P99, would be the ones that also had to connect. */
    bool failed = warm_up(rig, port) || driver_open_connections(&rig->driver) ||
                  driver_pace(&rig->driver, gap_us, count, latencies_us);
    quantile_sort(latencies_us, count);
    latency->p50_us = quantile_of(latencies_us, count, 0.5);
    latency->p99_us = quantile_of(latencies_us, count, 0.99);
    free(latencies_us);
    return failed ? -1 : 0;
}

static int choose_gap(struct rig *rig, uint16_t port, double *gap_us)
{
    if (rig->per_second) {
        *gap_us = SECOND_US / (double)rig->per_second;
        return 0;
    }
    size_t count;
    if (warm_up(rig, port))
        return -1;
    int64_t start_us = clock_now_us();
    if (driver_saturate(&rig->driver, rig->round_us, &count))
        return -1;
    *gap_us = 2 * (double)(clock_now_us() - start_us) / (double)count;
    return 0;
}

int measure_latency(struct rig *rig, struct proxy *proxy, double figures[MEASURE_FIGURES_MAX])
{
    double gap_us;
    struct latency through = {}, direct = {};
    if (choose_gap(rig, proxy->port, &gap_us) || time_replies(rig, proxy->port, gap_us, &through) ||
        time_replies(rig, rig->stub.ports[0], gap_us, &direct))
        return -1;
    figures[0] = through.p50_us - direct.p50_us;
    figures[1] = through.p99_us - direct.p99_us;
    figures[2] = direct.p99_us;
    figures[3] = SECOND_US / gap_us;
    return 0;
}

int measure_memory(struct rig *rig, struct proxy *proxy, double figures[MEASURE_FIGURES_MAX])
{
    struct driver *driver = &rig->driver;
    if (measure_restart(rig, proxy) || warm_up(rig, proxy->port))
        return -1;
    double before = proxy_read_usage(proxy).resident_bytes;
    if (driver_open_streams(driver, rig->streams) || driver_pass_tokens(driver))
        return -1;
    figures[0] = (proxy_read_usage(proxy).resident_bytes - before) / KIB / (double)rig->streams;
    int result = driver_end_streams(driver);
    /* Its idle connections would use up the descriptors that the next proxy needs. */
    proxy_stop(proxy);
    return result;
}
