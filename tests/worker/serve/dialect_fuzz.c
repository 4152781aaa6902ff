/* Any body is refused in words that can be sent, or becomes a request that the engine can take. */
#include <assert.h>

#include "common/jwrite.h"
#include "worker/serve/dialect.h"
#include "worker/timing/timing.h"

static const struct served served = {
    .name = "test", .context_tokens = 512, .tokens_max = 512, .retained_tokens_max = 256};

static void check_prompts(const struct request *request)
{
    assert(request->prompt_count && request->samples && request->output_tokens_max);
    assert(request->prompt_count * request->samples <= REQUEST_CHOICES_MAX);
    for (uint32_t i = 0; i < request->prompt_count; i++) {
        uint32_t tokens = request->prompt_ends[i] - request_prompt_start(request, i);
        assert(tokens > 0 && tokens < served.tokens_max);
    }
    const struct engine_mark *marks = (const struct engine_mark *)request->marks.data;
    for (size_t i = 0; i < request->marks.len / sizeof *marks; i++) {
        assert(marks[i].end_tokens <= request->prompt_ends[0]);
        assert(!i || marks[i - 1].end_tokens <= marks[i].end_tokens);
    }
}

static void check_answer(enum api api, const struct request *request, struct buf *out)
{
    struct answer answer;
    int failed = answer_init(&answer, &served, request, 1, 1);
    for (uint32_t i = 0; !failed && i < answer.choice_count; i++)
        failed = answer_push(&answer, &answer.choices[i], TIMING_TOKEN_FIRST, ENGINE_FINISH_LENGTH,
                             &(struct refusal){});
    assert(!failed && !answer.unfinished);
    struct usage usage = answer_usage(&answer);
    assert(usage.written_1h_tokens <= usage.written_tokens);
    assert(usage.written_tokens < usage.prompt_tokens);
    buf_clear(out);
    dialect_write_answer(out, api, &answer);
    if (!request->streams) {
        json_t *written = json_loadb(out->data, out->len, JSON_ALLOW_NUL, nullptr);
        assert(written);
        json_decref(written);
    }
    answer_free(&answer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const enum api apis[] = {API_CHAT, API_COMPLETIONS, API_TOKENIZE, API_MESSAGES,
                                    API_MESSAGES_COUNT};
    static struct intake intake;
    if (!intake.served && intake_init(&intake, &served))
        __builtin_trap();
    struct buf body = {}, out = {};
    buf_append(&body, data, size);

    for (size_t i = 0; i < COUNT(apis); i++) {
        struct request request = {};
        struct refusal refusal = {};
        if (dialect_read(&intake, apis[i], &body, &request, &refusal)) {
            assert(refusal.status == 400 || refusal.status == 404);
            jwrite_take(&out, json_string(refusal.error.message));
        } else if (!api_prefills(apis[i])) {
            dialect_write_count(&out, apis[i], &served, &request);
        } else {
            assert(!refusal.status);
            check_prompts(&request);
            check_answer(apis[i], &request, &out);
        }
        assert(!out.failed);
        request_free(&request);
    }
    buf_free(&body);
    buf_free(&out);
    return 0;
}
