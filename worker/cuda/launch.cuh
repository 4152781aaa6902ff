/* Starts a kernel while the one before it on the stream is still running, on cards that can.
 *
 * Such a kernel calls allow_next_kernel() and then wait_for_previous_kernel(). Before the wait it
 * may write nothing, and read only the weights and the step's batch, which no such kernel writes.
 */
#pragma once

#include <cuda_runtime.h>

inline bool card_starts_kernels_early()
{
    static const bool can = [] {
        int major = 0;
        cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
        return major >= 9;
    }();
    return can;
}

struct launch_shape {
    unsigned blocks, threads;
    size_t shared_bytes = 0;
};

template <class... Parameters, class... Arguments>
cudaError_t launch_early(void (*kernel)(Parameters...), launch_shape shape, cudaStream_t stream,
                         const Arguments &...arguments)
{
    cudaLaunchAttribute early{};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t launch = {shape.blocks, shape.threads, shape.shared_bytes,
                                       stream,       &early,        card_starts_kernels_early()};
    return cudaLaunchKernelEx(&launch, kernel, arguments...);
}
