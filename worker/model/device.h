/* Opens a back end that computes, by the name of its device. */
#pragma once

#include "worker/model/backend.h"
#include "worker/model/model.h"

/* `device` is "cuda", "cpu", or "auto": cuda where a GPU is present, else cpu. `threads` is for the
 * cpu, and 0 means host_cores(). `model` must outlive the back end. Null with `error` set. */
struct backend *device_open(const char *device, const struct model *model,
                            const struct backend_limits *limits, uint32_t threads,
                            struct error *error);
