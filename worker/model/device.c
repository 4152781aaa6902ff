#include "worker/model/device.h"

#include "common/log.h"
#include "worker/cpu/cpu.h"
#include "worker/cuda/cuda.h"

struct backend *device_open(const char *device, const struct model *model,
                            const struct backend_limits *limits, uint32_t threads,
                            struct error *error)
{
    if (!strcmp(device, "cpu"))
        return cpu_open(model, limits, threads, error);
    bool automatic = !strcmp(device, "auto");
    if (!automatic && strcmp(device, "cuda") != 0) {
        error_set(error, "unknown device '%s'", device);
        return nullptr;
    }

#ifdef WARMPATH_CUDA
    /* A GPU that is there but fails is an error: the CPU would hide it behind a slow worker. */
    if (!automatic || !cuda_probe(error))
        return cuda_backend_open(model, limits, error);
#else
    error_set(error,
              "this build has no CUDA back end; install the CUDA toolkit and run make again");
    if (!automatic)
        return nullptr;
#endif
    log_info("using the CPU: %s", error->message);
    return cpu_open(model, limits, threads, error);
}
