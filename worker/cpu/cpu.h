/* The back end that runs anywhere: float32 arithmetic and KV, on a pool of threads. */
#pragma once

#include "worker/model/backend.h"
#include "worker/model/model.h"

/* `threads` 0 means host_cores(). `model` must outlive the back end. Null with `error` set. */
struct backend *cpu_open(const struct model *model, const struct backend_limits *limits,
                         uint32_t threads, struct error *error);

/* The same with one of kernels_supported(), instead of the fastest. */
struct kernels;
struct backend *cpu_open_with(const struct kernels *kernels, const struct model *model,
                              const struct backend_limits *limits, uint32_t threads,
                              struct error *error);

/* One page's KV, of every layer, in the pool or in the host tier. */
size_t cpu_page_bytes(const struct model_config *config);
