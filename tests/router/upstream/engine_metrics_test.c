#include "router/upstream/engine_metrics.h"
#include "tests/support/unit.h"

static bool same(struct route_report a, struct route_report b)
{
    return a.waiting == b.waiting && a.running == b.running &&
           a.kv_capacity_tokens == b.kv_capacity_tokens &&
           a.host_capacity_tokens == b.host_capacity_tokens && a.kv_usage == b.kv_usage;
}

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
         "vllm:gpu_cache_usage_perc{engine=\"0\"} 0.25\nvllm:kv_cache_usage_perc{engine=\"0\"} "
         "0.25\n"
         "vllm:kv_cache_usage_perc{engine=\"1\"} 0.75\n"
         "vllm:cache_config_info{note=\"a,block_size=\\\"1\\\"\",mamba_block_size=\"8\","
         "block_size=\"16\",kv_cache_size_tokens=\"None\",num_gpu_blocks=\"10\"} 1.0\n"
         "vllm:cache_config_info{block_size=\"16\",engine=\"1\",num_gpu_blocks=\"10\"} 1.0\n",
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
        struct engine_metrics metrics;
        engine_metrics_read(&metrics, str_from(cases[i].text));
        CHECK(same(engine_metrics_total(&metrics), cases[i].want), "%s", cases[i].name);
    }
}

UNIT_TEST(ranks_are_numbered_as_the_header_takes_them)
{
    static const struct {
        const char *name, *text;
        size_t rank_count;
        struct route_report last;
    } cases[] = {
        {"vLLM's second node, whose blocks are summed over its ranks",
         "vllm:num_requests_waiting{engine=\"5\"} 7\nvllm:num_requests_waiting{engine=\"4\"} 1\n"
         "vllm:cache_config_info{block_size=\"16\",engine=\"5\",num_gpu_blocks=\"100\"} 1\n",
         2,
         {7, -1, 800, -1, -1}},
        {"vLLM's size in tokens, which is not summed",
         "vllm:num_requests_waiting{engine=\"0\"} 0\n"
         "vllm:cache_config_info{block_size=\"16\",engine=\"1\",kv_cache_size_tokens=\"700\","
         "num_gpu_blocks=\"100\"} 1\n",
         2,
         {-1, -1, 700, -1, -1}},
        {"one vLLM rank with its own port",
         "vllm:num_requests_waiting{engine=\"3\"} 2\n",
         1,
         {2, -1, -1, -1, -1}},
        {"SGLang with a host tier, and ranks that have yet to report",
         "sglang:max_total_num_tokens{dp_rank=\"2\"} 100\n"
         "sglang:hicache_host_total_tokens{dp_rank=\"2\"} 250\n",
         3,
         {-1, -1, 100, 150, -1}},
        {"labels out of range",
         "sglang:num_queue_reqs{dp_rank=\"1e9\"} 1\nsglang:num_queue_reqs{dp_rank=\"inf\"} 1\n"
         "sglang:num_queue_reqs{dp_rank=\"0\"} 4\n",
         1,
         {4, -1, -1, -1, -1}},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct engine_metrics metrics;
        engine_metrics_read(&metrics, str_from(cases[i].text));
        CHECK(metrics.rank_count == cases[i].rank_count &&
                  same(engine_metrics_of_rank(&metrics, metrics.rank_count - 1), cases[i].last) &&
                  engine_metrics_of_rank(&metrics, metrics.rank_count).waiting == ROUTE_UNKNOWN,
              "%s", cases[i].name);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_engines_figures_are_read_and_a_missing_one_is_unknown),
        cmocka_unit_test(ranks_are_numbered_as_the_header_takes_them),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
