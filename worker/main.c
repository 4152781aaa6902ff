/* warmpath-worker: serves one model over OpenAI's and Anthropic's APIs. */
#include <signal.h>
#include <unistd.h>

#include "common/jwrite.h"
#include "common/log.h"
#include "common/options.h"
#include "proto/address.h"
#include "worker/serve/load.h"
#include "worker/serve/server.h"

static const char *const devices[] = {"auto", "cuda", "cpu", "timing", nullptr};

static struct {
    struct load_settings load;
    const char *name, *listen;
    int device, eviction, log_level, log_format;
    double retention_share;
    struct option_list public_files;
    int64_t waiting_max, drain_timeout_us;
} settings = {
    .load.host_cache_mib = LOAD_HOST_CACHE_DEFAULT,
};

static const struct option_spec specs[] = {
    {"model", OPTION_TEXT, &settings.load.model, "DIR-OR-NAME",
     .help = "a Hugging Face folder, or a hub name to download"},
    {"served-model-name", OPTION_TEXT, &settings.name, "NAME",
     .help = "the name that requests use (default: --model as written)"},
    {"listen", OPTION_TEXT, &settings.listen, "HOST:PORT", "127.0.0.1:8000",
     .help = "where to serve; there is no authentication"},
    {"device", OPTION_CHOICE, &settings.device, "DEVICE", "auto",
     "auto is cuda if there is a GPU, else cpu; timing is for benchmarks only", .choices = devices},
    {"threads", OPTION_INT, &settings.load.threads, "N", nullptr,
     "threads of the cpu device (default: one a core)", .min = 1, .max = 1024},
    {"kv-cache-tokens", OPTION_INT, &settings.load.kv_cache_tokens, "N", nullptr,
     "size of the KV cache (default: from the device's memory)", .min = PAGE_TOKENS,
     .max = INT32_MAX},
    {"gpu-memory-share", OPTION_REAL, &settings.load.gpu_memory_share, "SHARE", "0.9",
     "share of the GPU's memory for weights and KV cache", .min = 0, .max = 1},
    {"host-cache-mib", OPTION_INT, &settings.load.host_cache_mib, "MIB", nullptr,
     "host memory for evicted KV (default on cuda: from the memory limit; else 0)", .min = 0,
     .max = INT32_MAX},
    {"eviction", OPTION_CHOICE, &settings.eviction, "POLICY", "reuse",
     "what leaves the cache first: the least likely to be reused, or the least recently used",
     .choices = engine_eviction_names},
    {"retention-share", OPTION_REAL, &settings.retention_share, "SHARE", "0.25",
     "share of the cache in which one tenant's marked prefixes outlive others", .min = 0, .max = 1},
    {"public-prefix", OPTION_LIST, &settings.public_files, "FILE",
     .help = "a request body whose prompt all tenants may share as a prefix; repeats"},
    {"context-tokens", OPTION_INT, &settings.load.context_tokens, "N", nullptr,
     "the most tokens in a prompt and its answer (default: the model's)", .min = 2,
     .max = INT32_MAX},
    {"step-tokens", OPTION_INT, &settings.load.step_tokens, "N", "2048",
     "tokens in one batch; a longer prompt is computed in chunks", .min = PAGE_TOKENS,
     .max = 65536},
    {"max-running", OPTION_INT, &settings.load.running_max, "N", "256", "requests in one batch",
     .min = 1, .max = 4096},
    {"max-waiting", OPTION_INT, &settings.waiting_max, "N", "1024",
     "requests in the queue; more get status 429", .min = 1, .max = 1000000},
    {"drain-timeout", OPTION_DURATION, &settings.drain_timeout_us, "TIME", "20s",
     .help = "how long requests in progress may take after SIGTERM or SIGINT"},
    {"timing-speed", OPTION_REAL, &settings.load.timing_speed, "FACTOR", "1",
     "how many times as fast as an H100 the timing device runs", .min = 0, .max = 1000000},
    {"log-level", OPTION_CHOICE, &settings.log_level, "LEVEL", "info", "what to log",
     .choices = log_level_names},
    {"log-format", OPTION_CHOICE, &settings.log_format, "FORMAT", "text", "how to log",
     .choices = log_format_names},
};

/* Until the server takes the signals over there is nothing to finish, and a download may be long.
 */
static void exit_at_once(int)
{
    _exit(0);
}

static int run(struct error *error)
{
    struct load_settings *load = &settings.load;
    load->device = devices[settings.device];
    if (load->gpu_memory_share <= 0 || load->timing_speed <= 0)
        return error_set(error, "--gpu-memory-share and --timing-speed must be above 0");
    const char *name = settings.name ? settings.name : load->model;
    name = name ? name : load->device;
    json_t *quoted = json_string(name);
    bool usable = json_string_length(quoted);
    json_decref(quoted);
    if (!usable)
        return error_set(error, "--served-model-name must be UTF-8, and not empty");
    struct server_config config = {
        .served.name = name,
        .eviction = settings.eviction,
        .retention_share = settings.retention_share,
        .public_files = settings.public_files,
        .waiting_max = settings.waiting_max,
        .drain_timeout_us = settings.drain_timeout_us,
    };
    if (address_parse(&config.address, settings.listen, error))
        return error_wrap(error, "--listen");

    struct loaded loaded;
    int failed = load_all(&loaded, load, error);
    if (!failed) {
        config.served.tokenizer = loaded.tokenizer;
        config.served.chat = loaded.chat;
        config.backend = loaded.backend;
        config.eos_tokens = loaded.eos_tokens;
        config.eos_count = loaded.eos_count;
        failed = server_run(&config, error);
    }
    load_free(&loaded);
    return failed;
}

int main(int argc, char **argv)
{
    struct options options = {
        .usage = "warmpath-worker --model DIR-OR-NAME [options]",
        .summary = "Serves one model over OpenAI's and Anthropic's APIs, with a prefix cache that "
                   "routers can see.",
        .examples = "  warmpath-worker --model HuggingFaceTB/SmolLM2-135M-Instruct\n"
                    "  warmpath-worker --model ./qwen3-8b --device cuda --listen :8000\n"
                    "  warmpath-worker --device timing --host-cache-mib 256000\n",
        .specs = specs,
        .count = COUNT(specs),
    };
    options_parse_or_exit(&options, argc, argv);
    log_set_level(settings.log_level);
    log_set_format(settings.log_format);
    signal(SIGTERM, exit_at_once);
    signal(SIGINT, exit_at_once);

    struct error error;
    int failed = run(&error);
    if (failed)
        log_error("%s", error.message);
    options_free(&options);
    return failed ? 1 : 0;
}
