#include "worker/model/config.h"

#include "tests/support/unit.h"

/* Of duplicate members the last counts, so `settings` override these. */
static int read_config(struct model_config *config, const char *settings, const char *generation,
                       struct error *error)
{
    struct buf text = {};
    buf_printf(&text,
               "[{\"model_type\": \"llama\", \"vocab_size\": 100, \"hidden_size\": 256,"
               " \"intermediate_size\": 512, \"num_hidden_layers\": 30,"
               " \"num_attention_heads\": 4, %s}, %s]",
               settings, generation);
    for (size_t i = 0; i < text.len; i++)
        text.data[i] = (char)(text.data[i] == '\'' ? '"' : text.data[i]);
    struct jreader *reader = jreader_new();
    const struct jvalue *files = jreader_borrow(reader, &text, error);
    CHECK(files, "%s: %s", settings, error->message);
    const struct jvalue *root = jvalue_first(files);
    int result = model_config_read(config, root, jvalue_next(files, root), error);
    jreader_free(reader);
    buf_free(&text);
    return result;
}

UNIT_TEST(refusals_name_the_setting)
{
    static const struct {
        const char *settings, *words;
    } cases[] = {
        {"'model_type': 'gemma2'", "model_type 'gemma2'"},
        {"'model_type': 'qwen3_moe'", "model_type 'qwen3_moe'"},
        {"'architectures': ['LlamaForSequenceClassification']", "LlamaForSequenceClassification"},
        {"'quantization_config': {'quant_method': 'awq'}", "quantised weights (awq)"},
        {"'quantization': {'bits': 4}", "quantised"},
        {"'hidden_act': 'gelu'", "hidden_act 'gelu'"},
        {"'sliding_window': 512", "sliding_window"},
        {"'model_type': 'qwen2', 'use_sliding_window': true", "sliding_window"},
        {"'layer_types': ['full_attention', 'sliding_attention']", "sliding_attention"},
        {"'is_causal': false", "is_causal"},
        {"'rope_scaling': {'type': 'longrope'}", "rope_type 'longrope'"},
        {"'rope_parameters': {'rope_type': 'proportional'}", "rope_type 'proportional'"},
        {"'rope_parameters': {'full_attention': {}}", "rope_parameters.full_attention"},
        {"'rope_scaling': {'mrope_section': [16, 8, 8]}", "mrope_section"},
        {"'rope_scaling': {'type': 'linear'}", "factor is missing"},
        {"'rope_scaling': {'type': 'linear', 'factor': 0}", "not finite"},
        {"'rope_scaling': 'yarn'", "rope_scaling must be an object"},
        {"'partial_rotary_factor': 0.5", "partial_rotary_factor 0.5"},
        {"'rope_theta': '1e6'", "rope_theta must be a number"},
        {"'hidden_size': null", "hidden_size is missing"},
        {"'vocab_size': 1e12", "vocab_size must be"},
        {"'num_hidden_layers': 0", "num_hidden_layers must be"},
        {"'num_key_value_heads': 3", "not a multiple"},
        {"'head_dim': 63", "head_dim (63) is odd"},
        {"'hidden_size': 4096", "head_dim must be"},
        {"'attention_bias': 1", "attention_bias must be true or false"},
        {"'eos_token_id': ['</s>']", "eos_token_id"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct model_config config;
        struct error error = {"accepted"};
        CHECK(read_config(&config, cases[i].settings, "null", &error) &&
                  strstr(error.message, cases[i].words),
              "%s: %s", cases[i].settings, error.message);
    }
}

UNIT_TEST(context_is_what_the_model_supports)
{
    static const struct {
        const char *settings;
        uint32_t context_tokens;
    } cases[] = {
        {"'rope_scaling': null", 2048},
        {"'sliding_window': 2048", 2048},
        {"'model_type': 'qwen2', 'sliding_window': 512, 'use_sliding_window': false", 32768},
        {"'model_type': 'qwen3', 'use_sliding_window': true, 'max_window_layers': 30", 32768},
        {"'model_type': 'qwen2', 'rope_scaling': {'type': 'yarn', 'factor': 4}", 131072},
        {"'rope_scaling': {'type': 'dynamic', 'factor': 4}", 2048},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct model_config config;
        struct error error = {"wrong context"};
        CHECK(!read_config(&config, cases[i].settings, "null", &error) &&
                  config.context_tokens == cases[i].context_tokens,
              "%s: %s", cases[i].settings, error.message);
    }
}

UNIT_TEST(end_tokens_come_from_both_files)
{
    struct model_config config;
    struct error error;
    assert_int_equal(
        read_config(&config, "'eos_token_id': 7", "{'eos_token_id': [9, 7, 100, -1]}", &error), 0);
    assert_int_equal(config.eos_count, 2);
    assert_int_equal(config.eos[0], 7);
    assert_int_equal(config.eos[1], 9);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refusals_name_the_setting),
        cmocka_unit_test(context_is_what_the_model_supports),
        cmocka_unit_test(end_tokens_come_from_both_files),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
