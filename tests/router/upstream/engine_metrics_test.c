#include "router/upstream/engine_metrics.h"
#include "tests/support/unit.h"

UNIT_TEST(each_engines_figures_are_read_and_a_missing_one_is_unknown)
{
    static const struct {
        const char *name, *text;
        struct route_report want;
    } cases[] = {
        {"vLLM, two ranks, old and new names",
         "# TYPE vllm:num_requests_waiting gauge\n"
         "vllm:num_requests_waiting{engine=\"0\",model_name=\"a} 9\\\"\"} 2.0\r\n"
         "vllm:num_requests_waiting{engine=\"1\"} 3.0 1700000000\n"
         "vllm:num_requests_waiting_by_reason{reason=\"x\"} 50\n"
         "vllm:gpu_cache_usage_perc 0.9\nvllm:kv_cache_usage_perc{engine=\"0\"} 0.25\n"
         "vllm:kv_cache_usage_perc{engine=\"1\"} 0.75\n"
         "vllm:cache_config_info{note=\"a,block_size=\\\"1\\\"\",mamba_block_size=\"8\","
         "block_size=\"16\",kv_cache_size_tokens=\"None\",num_gpu_blocks=\"10\"} 1.0\n",
         {5, -1, 160, -1, 0.5}},
        {"SGLang",
         "sglang:num_queue_reqs{a=\"b\"} 0\nsglang:num_running_reqs 4\nsglang:token_usage 1e-1\n"
         "sglang:max_total_num_tokens 5000",
         {0, 4, 5000, -1, 0.1}},
        {"SGLang, two data-parallel ranks of two GPUs, with priorities",
         "sglang:num_queue_reqs{dp_rank=\"0\",priority=\"\"} "
         "4\nsglang:num_queue_reqs{dp_rank=\"0\",priority=\"1\"} 4\n"
         "sglang:num_queue_reqs{dp_rank=\"1\",priority=\"\"} 1\n"
         "sglang:max_total_num_tokens{dp_rank=\"0\",tp_rank=\"0\"} "
         "50\nsglang:max_total_num_tokens{dp_rank=\"0\",tp_rank=\"1\"} 50\n"
         "sglang:max_total_num_tokens{dp_rank=\"1\",tp_rank=\"0\"} "
         "50\nsglang:max_total_num_tokens{dp_rank=\"1\",tp_rank=\"1\"} 50\n",
         {5, -1, 100, -1, -1}},
        {"llama.cpp",
         "llamacpp:requests_processing 1\nllamacpp:requests_deferred 2\n",
         {2, 1, -1, -1, -1}},
        {"nonsense",
         "<html>\nvllm:num_requests_waiting NaN\nvllm:num_requests_running -4\n",
         {-1, -1, -1, -1, -1}},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct engine_metrics got;
        const struct route_report *want = &cases[i].want;
        engine_metrics_read(&got, str_from(cases[i].text));
        CHECK(got.report.waiting == want->waiting && got.report.running == want->running &&
                  got.report.kv_capacity_tokens == want->kv_capacity_tokens &&
                  got.report.host_capacity_tokens == want->host_capacity_tokens &&
                  got.report.kv_usage == want->kv_usage,
              "%s", cases[i].name);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_engines_figures_are_read_and_a_missing_one_is_unknown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
