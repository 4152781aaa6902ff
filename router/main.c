#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "common/log.h"
#include "router/router.h"

/* Each stream takes two descriptors, and the usual soft limit is 1,024. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (!getrlimit(RLIMIT_NOFILE, &limit)) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

int main(int argc, char **argv)
{
    struct router router = {0};
    struct error error;
    enum options_result parsed = config_read(&router.config, argc, argv, &error);
    int status = parsed == OPTIONS_BAD ? 2 : 0;
    if (parsed == OPTIONS_RUN) {
        log_set_level(router.config.log_level);
        signal(SIGPIPE, SIG_IGN);
        raise_descriptor_limit();
        status = router_run(&router, &error) ? 1 : 0;
    }
    if (status)
        fprintf(stderr, "warmpath-router: %s\n", error.message);
    config_free(&router.config);
    return status;
}
