#include <assert.h>

#include "bench/prompt.h"
#include "bench/trace.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct workload workload;
    struct error error;
    if (trace_parse(&workload, (struct str){(const char *)data, size}, &error))
        return 0;
    workload_fit(&workload, 4096);
    struct key key = {};
    for (size_t i = 0; i < workload.request_count; i++) {
        int32_t tokens[4096];
        assert(workload_prompt_tokens(&workload, i) + workload.requests[i].output_tokens <=
               COUNT(tokens));
        prompt_write_tokens(&workload, i, tokens);
        int failed = prompt_build_key(&workload, i, &key);
        assert(!failed && key.count && key.blocks[key.count - 1].end == key.weight);
    }
    key_free(&key);
    workload_free(&workload);
    return 0;
}
