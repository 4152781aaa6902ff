#include "worker/model/rope.h"

#include <math.h>

#include "worker/model/setting.h"

void rope_init(struct rope *rope, uint32_t head_dim, double theta)
{
    *rope = (struct rope){.scale = 1};
    /* In float, as models were trained: a last bit of a frequency shows at long positions. */
    for (uint32_t i = 0; i < head_dim / 2; i++)
        rope->inverse_frequency[i] = 1 / powf((float)theta, (float)(2 * i) / (float)head_dim);
}

/* Slows pair `i` by `factor`, to the degree `share` says. */
static void slow(struct rope *rope, uint32_t i, double factor, double share)
{
    share = fmin(fmax(share, 0), 1);
    double frequency = rope->inverse_frequency[i];
    rope->inverse_frequency[i] = (float)((1 - share) * frequency + share * frequency / factor);
}

static int scale_linear(struct model_config *config, const struct jvalue *settings,
                        struct error *error)
{
    double factor = NAN;
    if (setting_real(settings, "factor", &factor, error))
        return -1;
    for (uint32_t i = 0; i < config->head_dim / 2; i++)
        slow(&config->rope, i, factor, 1);
    return 0;
}

static int scale_llama3(struct model_config *config, const struct jvalue *settings,
                        uint32_t trained_tokens, struct error *error)
{
    double factor = NAN, low = NAN, high = NAN;
    if (setting_real(settings, "factor", &factor, error) ||
        setting_real(settings, "low_freq_factor", &low, error) ||
        setting_real(settings, "high_freq_factor", &high, error))
        return -1;
    if (high < low)
        return error_set(error, "high_freq_factor is below low_freq_factor");
    for (uint32_t i = 0; i < config->head_dim / 2; i++) {
        double turns = trained_tokens * (double)config->rope.inverse_frequency[i] / (2 * M_PI);
        slow(&config->rope, i, factor, (high - turns) / (high - low));
    }
    return 0;
}

static double yarn_magnitude(double factor, double weight)
{
    return factor > 1 ? 1 + 0.1 * weight * log(factor) : 1;
}

/* Peng et al., "YaRN: Efficient Context Window Extension of Large Language Models". */
static int scale_yarn(struct model_config *config, const struct jvalue *settings,
                      uint32_t trained_tokens, double theta, struct error *error)
{
    double factor = (double)config->context_tokens / trained_tokens;
    double fast_turns = 0, slow_turns = 0, weight = 0, weight_all = 0;
    bool truncate = true;
    if (setting_real(settings, "factor", &factor, error) ||
        setting_real(settings, "beta_fast", &fast_turns, error) ||
        setting_real(settings, "beta_slow", &slow_turns, error) ||
        setting_real(settings, "mscale", &weight, error) ||
        setting_real(settings, "mscale_all_dim", &weight_all, error) ||
        setting_flag(settings, "truncate", &truncate, error))
        return -1;
    double scale = weight > 0 && weight_all > 0
                       ? yarn_magnitude(factor, weight) / yarn_magnitude(factor, weight_all)
                       : yarn_magnitude(factor, 1);
    if (setting_real(settings, "attention_factor", &scale, error))
        return -1;

    /* The ramp runs between the pairs that turn so many times over the trained length. */
    double pairs_per_log = config->head_dim / (2 * log(theta));
    double first = pairs_per_log * log(trained_tokens / (2 * M_PI * (fast_turns ?: 32)));
    double last = pairs_per_log * log(trained_tokens / (2 * M_PI * (slow_turns ?: 1)));
    first = fmax(truncate ? floor(first) : first, 0);
    last = fmin(truncate ? ceil(last) : last, config->head_dim - 1);
    for (uint32_t i = 0; i < config->head_dim / 2; i++)
        slow(&config->rope, i, factor, (i - first) / (last == first ? 0.001 : last - first));
    config->rope.scale = (float)scale;

    /* Qwen's instructions add YaRN and leave max_position_embeddings as it was. */
    double stretched = fmin(trained_tokens * factor, MODEL_CONTEXT_MAX);
    config->context_tokens = MAX(config->context_tokens, (uint32_t)stretched);
    return 0;
}

static int scale(struct model_config *config, const struct jvalue *root,
                 const struct jvalue *settings, double theta, struct error *error)
{
    static const char trained_key[] = "original_max_position_embeddings";
    struct str type = STR("default");
    uint32_t trained_tokens = config->context_tokens;
    if (setting_text(settings, "type", &type, error) ||
        setting_text(settings, "rope_type", &type, error) ||
        setting_size(settings, trained_key, MODEL_CONTEXT_MAX, &trained_tokens, error) ||
        setting_size(root, trained_key, MODEL_CONTEXT_MAX, &trained_tokens, error))
        return -1;

    /* "dynamic" departs from the default only past max_position_embeddings, where we stop. */
    if (str_is(type, "default") || str_is(type, "dynamic"))
        return 0;
    if (str_is(type, "linear"))
        return scale_linear(config, settings, error);
    if (str_is(type, "llama3"))
        return scale_llama3(config, settings, trained_tokens, error);
    if (str_is(type, "yarn"))
        return scale_yarn(config, settings, trained_tokens, theta, error);
    return error_set(error,
                     "rope_type '%.*s' is not supported; default, dynamic, linear, llama3 and "
                     "yarn are",
                     STR_FMT(type));
}

int rope_read(struct model_config *config, const struct jvalue *root, struct error *error)
{
    /* The old spelling wins, unless it is null or empty. */
    const struct jvalue *old = jvalue_get(root, "rope_scaling");
    bool use_old = old && (old->type != JVALUE_OBJECT || old->count);
    const char *key = use_old ? "rope_scaling" : "rope_parameters";
    const struct jvalue *settings = jvalue_get(root, key);
    if (settings && settings->type != JVALUE_OBJECT)
        return error_set(error, "%s must be an object", key);
    JVALUE_EACH (member, settings)
        if (member->type == JVALUE_OBJECT || str_is(member->key, "mrope_section"))
            return error_set(error, "%s.%.*s is not supported", key, STR_FMT(member->key));

    double theta = 10000, rotated_share = 1;
    const struct jvalue *sources[] = {root, settings};
    for (size_t i = 0; i < COUNT(sources); i++)
        if (setting_real(sources[i], "rope_theta", &theta, error) ||
            setting_real(sources[i], "partial_rotary_factor", &rotated_share, error))
            return -1;
    if (rotated_share != 1)
        return error_set(error, "partial_rotary_factor %g is not supported", rotated_share);
    if (theta <= 1)
        return error_set(error, "rope_theta must be above 1");

    rope_init(&config->rope, config->head_dim, theta);
    if (scale(config, root, settings, theta, error))
        return error_wrap(error, "%s", key);
    bool finite = isfinite(config->rope.scale);
    for (uint32_t i = 0; i < config->head_dim / 2; i++)
        finite &= isfinite(config->rope.inverse_frequency[i]) != 0;
    return finite ? 0 : error_set(error, "%s gives frequencies that are not finite", key);
}
