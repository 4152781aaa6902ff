#include "router/rotation.h"

#include <sys/stat.h>
#include <xxhash.h>

#include "common/clock.h"

static uint64_t stamp_of(const struct config *config)
{
    const char *paths[] = {
        config->api_keys,        config->tls_cert,         config->tls_key,         config->ca_file,
        config->worker_key_file, config->admin_token_file, config->salt_secret_file};
    uint64_t stamp = 0;
    for (size_t i = 0; i < COUNT(paths); i++) {
        struct stat file;
        if (!paths[i] || stat(paths[i], &file))
            continue;
        const int64_t marks[] = {(int64_t)file.st_ino, file.st_size, file.st_ctim.tv_sec,
                                 file.st_ctim.tv_nsec};
        stamp = XXH3_64bits_withSeed(marks, sizeof marks, stamp);
    }
    return stamp;
}

bool rotation_has_happened(struct rotation *rotation, const struct config *config,
                           int64_t interval_us)
{
    int64_t now_us = clock_now_us();
    if (!interval_us || now_us < rotation->due_us)
        return false;
    uint64_t before = rotation->stamp;
    *rotation = (struct rotation){now_us + interval_us, stamp_of(config)};
    return rotation->stamp != before;
}
