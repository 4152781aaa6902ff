#include "worker/serve/answer.h"

#include <stdlib.h>

#include "worker/serve/standin.h"
#include "worker/serve/strict.h"

static bool made_its_only_call(const struct choice *choice)
{
    return choice->request->single_call && choice->call_count;
}

static void add_call(struct choice *choice, const struct reply_part *part)
{
    struct tool_call *calls = reallocarray(choice->calls, choice->call_count + 1, sizeof *calls);
    if (!calls) {
        choice->failed = true;
        return;
    }
    choice->calls = calls;
    struct tool_call *call = &calls[choice->call_count++];
    *call = (struct tool_call){};
    buf_put(&call->name, part->name);
    buf_put(&call->arguments, part->text);
    choice->failed |= call->name.failed || call->arguments.failed;
}

static void on_part(void *context, const struct reply_part *part)
{
    struct choice *choice = context;
    if (made_its_only_call(choice))
        return;
    if (part->kind == REPLY_TOOL_CALL)
        add_call(choice, part);
    else
        buf_put(part->kind == REPLY_REASONING ? &choice->reasoning : &choice->content, part->text);
}

int answer_init(struct answer *answer, const struct served *served, const struct request *request,
                uint64_t id, int64_t created_s)
{
    uint32_t count = request->prompt_count * request->samples;
    *answer = (struct answer){.served = served, .request = request, .id = id};
    answer->created_s = created_s;
    answer->choices = calloc(count, sizeof *answer->choices);
    if (!answer->choices)
        return -1;
    for (; answer->choice_count < count; answer->choice_count++) {
        struct choice *choice = &answer->choices[answer->choice_count];
        choice->request = request;
        choice->decoder.tokenizer = served->tokenizer;
        choice->decoder.skip_special = request->skip_special;
        choice->reader = reply_reader_new(request->reply_format, on_part, choice);
        if (!choice->reader || reply_reader_push(choice->reader, buf_str(&request->forced_call)))
            return -1;
    }
    answer->unfinished = count;
    return 0;
}

void answer_free(struct answer *answer)
{
    for (uint32_t i = 0; i < answer->choice_count; i++) {
        struct choice *choice = &answer->choices[i];
        for (size_t call = 0; call < choice->call_count; call++) {
            buf_free(&choice->calls[call].name);
            buf_free(&choice->calls[call].arguments);
        }
        free(choice->calls);
        buf_free(&choice->content);
        buf_free(&choice->reasoning);
        buf_free(&choice->held);
        reply_reader_free(choice->reader);
    }
    free(answer->choices);
}

static void decode(struct choice *choice, int32_t token, enum engine_finish finish)
{
    if (!choice->decoder.tokenizer) {
        standin_decode(token, &choice->held);
        return;
    }
    if (finish != ENGINE_FINISH_EOS)
        decoder_push(&choice->decoder, token, &choice->held);
    if (finish != ENGINE_UNFINISHED)
        decoder_finish(&choice->decoder, &choice->held);
}

/* Passes on the text that cannot be part of a stop string, and says whether one has come. */
static bool release(struct choice *choice, bool last)
{
    bool stopped;
    size_t len = stop_scan(&choice->request->stops, buf_str(&choice->held), &stopped);
    if (last && !stopped)
        len = choice->held.len;
    if (len) {
        choice->failed |= reply_reader_push(choice->reader, (struct str){choice->held.data, len});
        buf_consume(&choice->held, len);
    }
    if (stopped)
        choice->stop = stop_at(&choice->request->stops, buf_str(&choice->held));
    return stopped;
}

int answer_push(struct answer *answer, struct choice *choice, int32_t token,
                enum engine_finish finish, struct refusal *refusal)
{
    if (answer->request->only_warms) {
        choice->finish = CHOICE_LENGTH;
        answer->unfinished--;
        return 0;
    }
    size_t earlier_calls = choice->call_count;
    choice->output_tokens++;
    decode(choice, token, finish);
    bool stopped = release(choice, finish != ENGINE_UNFINISHED) || made_its_only_call(choice);
    if (stopped || finish != ENGINE_UNFINISHED) {
        choice->failed |= reply_reader_finish(choice->reader);
        if (!stopped && finish == ENGINE_FINISH_LENGTH)
            choice->finish = CHOICE_LENGTH;
        else
            choice->finish = choice->call_count ? CHOICE_CALLED_TOOLS : CHOICE_STOPPED;
        answer->unfinished--;
    }
    if (choice->failed || choice->held.failed || choice->content.failed || choice->reasoning.failed)
        return refuse_no_memory(refusal);
    /* Not a 5xx, which a router would hold against the worker. */
    if (choice->finish == CHOICE_STOPPED && answer->request->forced_call.len)
        return refuse_as(refusal, 400, "tool_use_failed",
                         "the model did not finish the call that 'tool_choice' forces; ask again");
    for (size_t i = earlier_calls; i < choice->call_count; i++)
        if (strict_check_call(answer->request, buf_str(&choice->calls[i].name),
                              buf_str(&choice->calls[i].arguments), refusal))
            return -1;
    return 0;
}

/* The retained tokens past the hit, of this lifetime or a longer one. */
static uint32_t written_tokens(const struct engine_retention *retention,
                               enum engine_lifetime shortest, uint32_t cached_tokens)
{
    uint32_t end = cached_tokens;
    for (size_t i = shortest; i < ENGINE_LIFETIMES; i++)
        end = MAX(end, retention->tokens[i]);
    return end - cached_tokens;
}

struct usage answer_usage(const struct answer *answer)
{
    const struct request *request = answer->request;
    struct usage usage = {.prompt_tokens = request_token_count(request)};
    const struct choice *choice = answer->choices;
    for (uint32_t prompt = 0; prompt < request->prompt_count; prompt++) {
        /* The other samples hit what the one with the fewest hits computed. */
        uint32_t cached_tokens = UINT32_MAX;
        for (uint32_t sample = 0; sample < request->samples; sample++, choice++) {
            cached_tokens = MIN(cached_tokens, choice->cached_tokens);
            usage.output_tokens += choice->output_tokens;
        }
        usage.cached_tokens += cached_tokens;
        struct engine_retention retention = request_retention(request, prompt);
        usage.written_tokens += written_tokens(&retention, ENGINE_LIFETIME_5M, cached_tokens);
        usage.written_1h_tokens += written_tokens(&retention, ENGINE_LIFETIME_1H, cached_tokens);
    }
    return usage;
}
