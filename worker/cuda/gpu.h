/* The back end's operations on the current device, without the checks that cuda.c makes first. */
#pragma once

#include "worker/model/backend.h"
#include "worker/model/model.h"

/* After cuda_probe(), for a shape that the kernels take. Null with `error` set. */
struct backend *gpu_open(const struct model *model, const struct backend_limits *limits,
                         struct error *error);
