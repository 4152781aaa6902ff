/* Notices that keys or certificates have been replaced, for where nothing can send SIGHUP: a
 * kubelet rewrites a mounted Secret without telling the pod. */
#pragma once

#include "router/config.h"

/* Zero it. */
struct rotation {
    int64_t due_us;
    uint64_t stamp; /* of the files at the last look */
};

/* Looks at most once in `interval_us`, and never if that is 0. Call it once before the files are
 * first read, so that no change falls in between. */
bool rotation_has_happened(struct rotation *rotation, const struct config *config,
                           int64_t interval_us);
