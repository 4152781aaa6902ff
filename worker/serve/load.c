#include "worker/serve/load.h"

#include <inttypes.h>
#include <uv.h>

#include "common/log.h"
#include "worker/cpu/cpu.h"
#include "worker/cuda/cuda.h"
#include "worker/model/device.h"
#include "worker/model/host.h"
#include "worker/model/hub.h"
#include "worker/timing/timing.h"

/* Pinned memory cannot be reclaimed, and a machine without limits may run a worker for each of its
 * eight GPUs. Workers that share a GPU share its part of the memory too. */
constexpr double HOST_SHARE_OF_LIMIT = 0.5;
constexpr double HOST_SHARE_OF_MACHINE = HOST_SHARE_OF_LIMIT / 8;
constexpr size_t HOST_DEFAULT_BYTES_MAX = 64 * KIB * MIB;

static int limits_for(const struct load_settings *settings, uint32_t context_tokens,
                      uint64_t host_bytes, size_t page_bytes, struct backend_limits *limits,
                      struct error *error)
{
    if (settings->context_tokens > context_tokens)
        return error_set(error, "--context-tokens is %" PRId64 ", but the model has only %" PRIu32,
                         settings->context_tokens, context_tokens);
    *limits = (struct backend_limits){
        .pool_pages = settings->kv_cache_tokens / PAGE_TOKENS,
        /* NOLINTNEXTLINE(*.DivideZero): a model that has loaded has layers and heads */
        .host_pages = MIN(host_bytes / page_bytes, INT32_MAX / PAGE_TOKENS),
        .step_tokens_max = settings->step_tokens,
        .step_spans_max = MIN(settings->running_max, settings->step_tokens),
        .context_tokens = settings->context_tokens ? settings->context_tokens : context_tokens,
        .memory_share = settings->gpu_memory_share,
    };
    return 0;
}

static uint64_t host_cache_bytes(const struct load_settings *settings, bool is_cuda)
{
    if (settings->host_cache_mib != LOAD_HOST_CACHE_DEFAULT)
        return (uint64_t)settings->host_cache_mib * MIB;
    if (!is_cuda)
        return 0;
    uint64_t limit_bytes = host_memory_limit_bytes();
    double share =
        limit_bytes < uv_get_total_memory() ? HOST_SHARE_OF_LIMIT : HOST_SHARE_OF_MACHINE;
    return MIN((uint64_t)((double)limit_bytes * share * settings->gpu_memory_share),
               HOST_DEFAULT_BYTES_MAX);
}

static int open_timing(struct loaded *loaded, const struct load_settings *settings,
                       struct error *error)
{
    log_warn("the timing device is for benchmarks only: it computes nothing, its answers mean "
             "nothing, and its steps take the modelled time of an 8B model on an H100");
    struct backend_limits limits;
    if (limits_for(settings, TIMING_CONTEXT_TOKENS, host_cache_bytes(settings, false),
                   TIMING_PAGE_BYTES, &limits, error))
        return -1;
    loaded->backend = timing_new(&limits, settings->timing_speed);
    return loaded->backend ? 0 : error_set(error, "out of memory");
}

/* The host tier is sized before the device opens, and its default and its pages depend on which. */
static bool will_use_cuda(const char *device)
{
#ifdef WARMPATH_CUDA
    struct error why;
    if (!strcmp(device, "auto"))
        return !cuda_probe(&why);
#endif
    return !strcmp(device, "cuda");
}

static int open_device(struct loaded *loaded, const struct load_settings *settings,
                       struct error *error)
{
    const struct model_config *config = &loaded->model.config;
    bool is_cuda = will_use_cuda(settings->device);
    uint64_t host_bytes = host_cache_bytes(settings, is_cuda);
    if (host_bytes >= host_memory_limit_bytes())
        return error_set(error,
                         "--host-cache-mib is %" PRIu64 ", but this process may use %" PRIu64
                         " MiB in all",
                         host_bytes / MIB, host_memory_limit_bytes() / MIB);

    size_t page_bytes = is_cuda ? PAGE_TOKENS * model_config_kv_values(config) * sizeof(uint16_t)
                                : cpu_page_bytes(config);
    struct backend_limits limits;
    if (limits_for(settings, config->context_tokens, host_bytes, page_bytes, &limits, error))
        return -1;
    loaded->backend =
        device_open(settings->device, &loaded->model, &limits, settings->threads, error);
    return loaded->backend ? 0 : -1;
}

static int load_text(struct loaded *loaded, const char *folder, struct error *error)
{
    loaded->tokenizer = tokenizer_load(folder, error);
    if (!loaded->tokenizer || chat_load(folder, &loaded->chat, error))
        return -1;
    if (!loaded->chat)
        log_warn("the model has no chat template, so only /v1/completions will answer");
    return 0;
}

/* Some models have a padding token with no embedding, which no answer needs. */
static int check_vocabulary(const struct tokenizer *tokenizer, uint32_t vocab_size,
                            struct error *error)
{
    for (int32_t id = (int32_t)vocab_size; id < (int32_t)tokenizer_size(tokenizer); id++)
        if (!tokenizer_is_special(tokenizer, id) || id == tokenizer_eos(tokenizer))
            return error_set(error,
                             "tokenizer.json has %" PRIu32 " tokens, but vocab_size in config.json "
                             "is %" PRIu32 ": they belong to different models",
                             tokenizer_size(tokenizer), vocab_size);
    return 0;
}

static int load_weights(struct loaded *loaded, const char *folder, struct error *error)
{
    const struct model_config *config = &loaded->model.config;
    if (model_load(&loaded->model, folder, error) ||
        check_vocabulary(loaded->tokenizer, config->vocab_size, error))
        return -1;
    memcpy(loaded->eos_tokens, config->eos, sizeof config->eos);
    loaded->eos_count = config->eos_count;
    /* A chat model's config.json often names only its base model's end of text. */
    int32_t eos = tokenizer_eos(loaded->tokenizer);
    if (eos >= 0)
        loaded->eos_tokens[loaded->eos_count++] = eos;
    return 0;
}

static int load_files(struct loaded *loaded, const char *name, bool with_weights,
                      struct error *error)
{
    struct buf path = {};
    int failed = hub_resolve(name, &path, error);
    const char *folder = buf_cstr(&path);
    if (!failed && path.failed)
        failed = error_set(error, "out of memory");
    failed = failed || load_text(loaded, folder, error) ||
             (with_weights && load_weights(loaded, folder, error));
    buf_free(&path);
    return failed ? error_wrap(error, "cannot load %s", name) : 0;
}

int load_all(struct loaded *loaded, const struct load_settings *settings, struct error *error)
{
    *loaded = (struct loaded){};
    bool is_timing = !strcmp(settings->device, "timing");
    if (!settings->model && !is_timing)
        return error_set(error, "name a model with --model: a folder, or OWNER/NAME on the hub");
    if (settings->model && load_files(loaded, settings->model, !is_timing, error))
        return -1;
    return (is_timing ? open_timing : open_device)(loaded, settings, error);
}

void load_free(struct loaded *loaded)
{
    if (loaded->backend)
        loaded->backend->free(loaded->backend);
    model_free(&loaded->model);
    chat_free(loaded->chat);
    tokenizer_free(loaded->tokenizer);
}
