#include "worker/model/config.h"

#include <math.h>

#include "worker/model/path.h"
#include "worker/model/rope.h"
#include "worker/model/setting.h"

/* Far above any published model, and low enough that no product of sizes overflows. */
enum { VOCAB_MAX = 1 << 22, WIDTH_MAX = 1 << 20, LAYERS_MAX = 1024, HEADS_MAX = 1024 };

/* What differs between the families, with the defaults that `transformers` gives each. */
static const struct family {
    const char *model_type, *architecture;
    uint32_t context_tokens, head_dim; /* head_dim 0: hidden_size / heads */
    bool reads_attention_bias, reads_mlp_bias, qkv_bias, qk_norm;
} families[] = {
    {"llama", "LlamaForCausalLM", 2048, 0, .reads_attention_bias = true, .reads_mlp_bias = true},
    {"qwen2", "Qwen2ForCausalLM", 32768, 0, .qkv_bias = true},
    {"qwen3", "Qwen3ForCausalLM", 32768, 128, .reads_attention_bias = true, .qk_norm = true},
};

static const struct family *find_family(const struct jvalue *root, struct error *error)
{
    struct str type = jvalue_text(jvalue_get(root, "model_type"));
    for (const struct family *family = families; family < families + COUNT(families); family++) {
        if (!str_is(type, family->model_type))
            continue;
        JVALUE_EACH (name, jvalue_get(root, "architectures")) {
            if (!str_is_nocase(jvalue_text(name), family->architecture)) {
                error_set(error, "architecture '%.*s' is not supported; %s is",
                          STR_FMT(jvalue_text(name)), family->architecture);
                return nullptr;
            }
        }
        return family;
    }
    error_set(error, "model_type '%.*s' is not supported; llama, qwen2 and qwen3 are",
              STR_FMT(type));
    return nullptr;
}

static int read_sizes(struct model_config *config, const struct family *family,
                      const struct jvalue *root, struct error *error)
{
    if (setting_size(root, "vocab_size", VOCAB_MAX, &config->vocab_size, error) ||
        setting_size(root, "hidden_size", WIDTH_MAX, &config->hidden_size, error) ||
        setting_size(root, "intermediate_size", WIDTH_MAX, &config->intermediate_size, error) ||
        setting_size(root, "num_hidden_layers", LAYERS_MAX, &config->layers, error) ||
        setting_size(root, "num_attention_heads", HEADS_MAX, &config->heads, error))
        return -1;

    config->kv_heads = config->heads;
    config->head_dim = family->head_dim ?: config->hidden_size / config->heads;
    config->context_tokens = family->context_tokens;
    if (setting_size(root, "num_key_value_heads", HEADS_MAX, &config->kv_heads, error) ||
        setting_size(root, "head_dim", MODEL_HEAD_DIM_MAX, &config->head_dim, error) ||
        setting_size(root, "max_position_embeddings", MODEL_CONTEXT_MAX, &config->context_tokens,
                     error))
        return -1;
    if (config->heads % config->kv_heads)
        return error_set(error,
                         "num_attention_heads (%u) is not a multiple of num_key_value_heads (%u)",
                         config->heads, config->kv_heads);
    return config->head_dim % 2 ? error_set(error, "head_dim (%u) is odd", config->head_dim) : 0;
}

static int read_layer_options(struct model_config *config, const struct family *family,
                              const struct jvalue *root, struct error *error)
{
    double epsilon = 1e-6;
    struct str activation = STR("silu");
    bool attention_bias = false, mlp_bias = false;
    if (setting_real(root, "rms_norm_eps", &epsilon, error) ||
        setting_text(root, "hidden_act", &activation, error) ||
        setting_flag(root, "attention_bias", &attention_bias, error) ||
        setting_flag(root, "mlp_bias", &mlp_bias, error) ||
        setting_flag(root, "tie_word_embeddings", &config->tied, error))
        return -1;
    if (!str_is(activation, "silu") && !str_is(activation, "swish"))
        return error_set(error, "hidden_act '%.*s' is not supported; silu is", STR_FMT(activation));

    config->norm_epsilon = (float)epsilon;
    config->output_bias = family->reads_attention_bias && attention_bias;
    config->qkv_bias = family->qkv_bias || config->output_bias;
    config->mlp_bias = family->reads_mlp_bias && mlp_bias;
    config->qk_norm = family->qk_norm;
    return 0;
}

static int refuse_quantised(const struct jvalue *root, struct error *error)
{
    /* The second is MLX's spelling. */
    const struct jvalue *settings =
        jvalue_get(root, "quantization_config") ?: jvalue_get(root, "quantization");
    if (!settings)
        return 0;
    struct str method = jvalue_text(jvalue_get(settings, "quant_method"));
    method = method.len ? method : settings->key;
    return error_set(error, "quantised weights (%.*s) are not supported; bf16, f16 and f32 are",
                     STR_FMT(method));
}

static int refuse_partial_attention(const struct model_config *config, const struct jvalue *root,
                                    struct error *error)
{
    if (jvalue_is(jvalue_get(root, "is_causal"), JVALUE_FALSE))
        return error_set(error, "is_causal is false; only causal attention is supported");

    const struct jvalue *layer_types = jvalue_get(root, "layer_types");
    JVALUE_EACH (type, layer_types)
        if (!str_is(jvalue_text(type), "full_attention"))
            return error_set(error, "layer_types has '%.*s'; only full_attention is supported",
                             STR_FMT(jvalue_text(type)));
    if (layer_types)
        return 0;

    /* Qwen names a window even when it is off, and keeps it from the first max_window_layers. */
    bool is_llama = !strcmp(config->family, "llama"), used = is_llama;
    double window = is_llama ? INFINITY : 4096, full_layers = is_llama ? 0 : 28;
    if (setting_flag(root, "use_sliding_window", &used, error) ||
        setting_real(root, "sliding_window", &window, error) ||
        setting_real(root, "max_window_layers", &full_layers, error))
        return -1;
    if (used && full_layers < config->layers && window < config->context_tokens)
        return error_set(error, "sliding_window attention (%g tokens) is not supported", window);
    return 0;
}

static int add_eos(struct model_config *config, const struct jvalue *value, struct error *error)
{
    int64_t id;
    if (!jvalue_int(value, &id))
        return error_set(error, "eos_token_id must be a whole number or a list of them");
    bool skip = id < 0 || id >= config->vocab_size; /* it could never be generated */
    for (uint32_t i = 0; i < config->eos_count; i++)
        skip |= config->eos[i] == id;
    if (skip)
        return 0;
    if (config->eos_count == MODEL_EOS_MAX)
        return error_set(error, "eos_token_id lists more than %d tokens", MODEL_EOS_MAX);
    config->eos[config->eos_count++] = (int32_t)id;
    return 0;
}

static int read_eos(struct model_config *config, const struct jvalue *file, struct error *error)
{
    const struct jvalue *ids = jvalue_get(file, "eos_token_id");
    if (ids && ids->type != JVALUE_ARRAY)
        return add_eos(config, ids, error);
    JVALUE_EACH (id, ids)
        if (add_eos(config, id, error))
            return -1;
    return 0;
}

int model_config_read(struct model_config *config, const struct jvalue *root,
                      const struct jvalue *generation, struct error *error)
{
    const struct family *family = find_family(root, error);
    *config = (struct model_config){.family = family ? family->model_type : nullptr};
    if (!family || refuse_quantised(root, error) || read_sizes(config, family, root, error) ||
        read_layer_options(config, family, root, error) || rope_read(config, root, error) ||
        refuse_partial_attention(config, root, error) || read_eos(config, root, error))
        return error_wrap(error, "config.json");
    return read_eos(config, generation, error) ? error_wrap(error, "generation_config.json") : 0;
}

static int load_files(struct model_config *config, const char *folder, struct jreader *readers[2],
                      struct error *error)
{
    struct path path;
    if (path_format(&path, error, "%s/config.json", folder))
        return -1;
    const struct jvalue *root = jreader_load(readers[0], path.text, error), *generation = nullptr;
    if (!root || path_format(&path, error, "%s/generation_config.json", folder))
        return -1;
    if (path_exists(&path)) {
        generation = jreader_load(readers[1], path.text, error);
        if (!generation)
            return -1;
    }
    return model_config_read(config, root, generation, error);
}

int model_config_load(struct model_config *config, const char *folder, struct error *error)
{
    struct jreader *readers[] = {jreader_new(), jreader_new()};
    int result = readers[0] && readers[1] ? load_files(config, folder, readers, error)
                                          : error_set(error, "out of memory");
    jreader_free(readers[0]);
    jreader_free(readers[1]);
    return result;
}
