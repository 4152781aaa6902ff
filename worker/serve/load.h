/* Loads a model's files, and opens the device that will run it. */
#pragma once

#include "worker/model/backend.h"
#include "worker/model/model.h"
#include "worker/text/chat.h"
#include "worker/text/tokenizer.h"

/* Asks for the device's default. */
constexpr int64_t LOAD_HOST_CACHE_DEFAULT = -1;

struct load_settings {
    const char *model; /* a folder or a hub name; only the timing device does without */
    const char *device;
    int64_t kv_cache_tokens, context_tokens, threads; /* 0 takes the default */
    int64_t host_cache_mib;
    int64_t step_tokens, running_max;
    double gpu_memory_share, timing_speed;
};

struct loaded {
    struct model model; /* zeroed on the timing device */
    struct tokenizer *tokenizer;
    struct chat *chat;
    struct backend *backend;
    int32_t eos_tokens[MODEL_EOS_MAX + 1];
    size_t eos_count;
};

/* `loaded` must not move. load_free() is due after a failure too. */
int load_all(struct loaded *loaded, const struct load_settings *settings, struct error *error);
void load_free(struct loaded *loaded);
