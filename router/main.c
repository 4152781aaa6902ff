#include <malloc.h>
#include <signal.h>
#include <stdio.h>

#include "common/descriptors.h"
#include "common/log.h"
#include "router/router.h"

/* glibc would map and unmap each large body, and faulting in its pages costs more than reading it.
 */
static void keep_freed_memory(void)
{
    mallopt(M_MMAP_THRESHOLD, 16 * MIB);
    mallopt(M_TRIM_THRESHOLD, 64 * MIB);
}

int main(int argc, char **argv)
{
    struct router router = {.argc = argc, .argv = argv};
    struct error error;
    enum options_result parsed = config_read(&router.config, argc, argv, &error);
    int status = parsed == OPTIONS_BAD ? 2 : 0;
    log_set_format(router.config.log_format);
    if (parsed == OPTIONS_RUN) {
        log_set_level(router.config.log_level);
        signal(SIGPIPE, SIG_IGN);
        descriptors_raise_limit();
        keep_freed_memory();
        status = router_run(&router, &error) ? 1 : 0;
    }
    if (status && router.config.log_format == LOG_FORMAT_JSON)
        log_error("%s", error.message);
    else if (status)
        fprintf(stderr, "warmpath-router: %s\n", error.message);
    config_free(&router.config);
    return status;
}
