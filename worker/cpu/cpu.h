/* The back end that runs anywhere: float32 arithmetic and KV, on a pool of threads. */
#pragma once

#include "worker/model/backend.h"
#include "worker/model/model.h"

/* `threads` 0 means host_cores(). `model` must outlive the back end. NULL with `error` set. */
struct backend *cpu_open(const struct model *model, const struct backend_limits *limits,
                         uint32_t threads, struct error *error);
