/* What must hold before the GPU serves: a usable card, a shape that the kernels take, agreement
 * with the CPU, and steps of the real model that run. */
#include "worker/cuda/cuda.h"

#include <stdlib.h>

#include "common/log.h"
#include "worker/cuda/check.h"
#include "worker/cuda/gpu.h"
#include "worker/cuda/layers.h"
#include "worker/cuda/matmul.h"
#include "worker/cuda/status.h"

enum { COMPUTE_CAPABILITY_MIN = 8 }; /* bf16 tensor cores and cp.async */

/* The card is the first that CUDA_VISIBLE_DEVICES shows, which is every thread's default. */
static int find_card(struct cudaDeviceProp *card, struct error *why)
{
    /* The runtime would call a missing driver an old one. */
    int driver_version;
    if (cudaDriverGetVersion(&driver_version) == cudaSuccess && driver_version == 0)
        return error_set(why, "no NVIDIA driver is installed");
    if (cuda_failed(cudaGetDeviceProperties(card, 0), "looking for a GPU", why))
        return -1;
    if (card->major < COMPUTE_CAPABILITY_MIN)
        return error_set(why, "%s is sm_%d%d, and the GPU kernels need sm_%d0 or later", card->name,
                         card->major, card->minor, COMPUTE_CAPABILITY_MIN);
    return matmul_load(why);
}

int cuda_probe(struct error *why)
{
    struct cudaDeviceProp card;
    return find_card(&card, why);
}

static int check_shape(const struct model_config *config, struct error *error)
{
    if (config->hidden_size % LAYERS_WIDTH_MULTIPLE ||
        config->intermediate_size % LAYERS_WIDTH_MULTIPLE)
        return error_set(error,
                         "hidden_size is %u and intermediate_size is %u, and the GPU kernels take "
                         "multiples of %d",
                         config->hidden_size, config->intermediate_size, LAYERS_WIDTH_MULTIPLE);
    return attention_check_heads(config->heads, config->kv_heads, config->head_dim, error);
}

/* The largest step and the smallest, so that a product that cannot run fails at start, and the
 * first request does not wait for cuBLASLt to load its kernels. */
static int warm_up(struct backend *backend, struct error *error)
{
    static const struct sampling greedy = {.top_p = 1};
    const struct backend_limits *limits = &backend->limits;
    size_t count = MIN(limits->step_tokens_max, limits->context_tokens);
    count = MIN(count, (size_t)limits->pool_pages * PAGE_TOKENS);
    size_t page_count = howmany(count, PAGE_TOKENS);
    int32_t *tokens = calloc(count, sizeof *tokens);
    uint32_t *pages = calloc(page_count, sizeof *pages);
    int result = tokens && pages ? 0 : error_set(error, "out of memory");
    for (size_t i = 0; pages && i < page_count; i++)
        pages[i] = i;
    const uint32_t counts[] = {count, 1};
    for (size_t i = 0; i < COUNT(counts) && result == 0; i++) {
        struct backend_span span = {
            .tokens = tokens, .count = counts[i], .pages = pages, .sampling = &greedy};
        int64_t elapsed_us;
        result = backend->step(backend, &span, 1, &elapsed_us, error);
    }
    free(tokens);
    free(pages);
    return result;
}

struct backend *cuda_backend_open(const struct model *model, const struct backend_limits *limits,
                                  struct error *error)
{
    if (check_shape(&model->config, error)) {
        error_wrap(error, "this model needs --device cpu");
        return nullptr;
    }
    struct cudaDeviceProp card = {};
    if (find_card(&card, error)) {
        error_wrap(error, "no usable GPU");
        return nullptr;
    }
    double difference;
    if (check_against_cpu(&model->config, gpu_open, &difference, error)) {
        error_wrap(error, "%s failed its check against the CPU", card.name);
        return nullptr;
    }
    log_info("%s (sm_%d%d) agrees with the CPU: logits differ by %.2g, within %g", card.name,
             card.major, card.minor, difference, CHECK_TOLERANCE);

    struct backend *backend = gpu_open(model, limits, error);
    if (backend && warm_up(backend, error)) {
        backend->free(backend);
        return nullptr;
    }
    return backend;
}
