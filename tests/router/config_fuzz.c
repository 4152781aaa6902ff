/* Any settings file is read or refused with a message. */
#include <assert.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "router/config.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char path[32];
    int file = memfd_create("config", 0);
    ssize_t written = write(file, data, size);
    assert(written == (ssize_t)size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);

    struct config config;
    struct error error = {""};
    if (config_read(&config, 3, (char *[]){"router", "--config", path}, &error) == OPTIONS_RUN)
        assert(config.listen && config.threads >= 0 && config.gap_timeout_us > 0);
    else
        assert(*error.message);
    config_free(&config);
    close(file);
    return 0;
}
