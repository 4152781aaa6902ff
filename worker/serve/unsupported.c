#include "worker/serve/unsupported.h"

/* Null, false and anything empty are neutral for every option. */
static const struct unsupported {
    const char *name;
    bool has_number;
    double number; /* also neutral */
} options[] = {
    {"frequency_penalty", true, 0},
    {"presence_penalty", true, 0},
    {"repetition_penalty", true, 1},
    {"repeat_penalty", true, 1},
    {"length_penalty", true, 1},
    {"dry_multiplier", true, 0},
    {"min_p", true, 0},
    {"typical_p", true, 1},
    {"mirostat", true, 0},
    {"min_tokens", true, 0},
    {"best_of", true, 1},
    {"top_logprobs", true, 0},
    {"n_predict", true, -1},
    {.name = "use_beam_search"},
    {.name = "logprobs"},
    {.name = "prompt_logprobs"},
    {.name = "logit_bias"},
    {.name = "logits_processors"},
    {.name = "allowed_token_ids"},
    {.name = "bad_words"},
    {.name = "stop_token_ids"},
    {.name = "stop_regex"},
    {.name = "include_stop_str_in_output"},
    {.name = "no_stop_trim"},
    {.name = "echo"},
    {.name = "suffix"},
    {.name = "truncate_prompt_tokens"},
    {.name = "prompt_embeds"},
    {.name = "return_token_ids"},
    {.name = "return_token_strs"},
    {.name = "structured_outputs"},
    {.name = "guided_json"},
    {.name = "guided_regex"},
    {.name = "guided_choice"},
    {.name = "guided_grammar"},
    {.name = "json_schema"},
    {.name = "grammar"},
    {.name = "regex"},
    {.name = "ebnf"},
    {.name = "functions"},
    {.name = "chat_template"},
    {.name = "continue_final_message"},
    {.name = "documents"},
    {.name = "audio"},
    {.name = "web_search_options"},
    {.name = "lora_path"},
    {.name = "output_format"},
    {.name = "mcp_servers"},
    {.name = "container"},
};

static bool is_neutral(const struct unsupported *option, const struct jvalue *value)
{
    switch (value->type) {
    case JVALUE_NUMBER:
        return option->has_number && value->number == option->number;
    case JVALUE_STRING:
        return !value->text.len;
    case JVALUE_ARRAY:
    case JVALUE_OBJECT:
        return !value->count;
    default:
        return value->type != JVALUE_TRUE;
    }
}

static const char *find_unsupported(const struct jvalue *body)
{
    JVALUE_EACH (member, body)
        for (size_t i = 0; i < COUNT(options); i++)
            if (str_is(member->key, options[i].name) && !is_neutral(&options[i], member))
                return options[i].name;

    const struct jvalue *format = jvalue_get(body, "response_format");
    bool is_empty = jvalue_is(format, JVALUE_OBJECT) && !format->count;
    if (format && !is_empty && !str_is(jvalue_text(jvalue_get(format, "type")), "text"))
        return "response_format";
    if (jvalue_get(jvalue_get(body, "output_config"), "format"))
        return "output_config.format";
    if (jvalue_is(jvalue_get(body, "function_call"), JVALUE_OBJECT))
        return "function_call";
    JVALUE_EACH (modality, jvalue_get(body, "modalities"))
        if (!str_is(jvalue_text(modality), "text"))
            return "modalities";
    return nullptr;
}

int unsupported_check(const struct jvalue *body, struct refusal *refusal)
{
    const char *name = find_unsupported(body);
    if (!name)
        return 0;
    return refuse_as(refusal, 400, "unsupported_parameter",
                     "'%s' is not supported by this worker; leave it out", name);
}

int unsupported_check_thinking(const struct jvalue *body, struct reply_format format,
                               struct refusal *refusal)
{
    const struct jvalue *thinking = jvalue_get(body, "thinking");
    const char *name = nullptr;
    if (str_is(jvalue_text(jvalue_get(body, "reasoning_effort")), "none"))
        name = "reasoning_effort";
    else if (jvalue_is(thinking, JVALUE_FALSE) ||
             str_is(jvalue_text(jvalue_get(thinking, "type")), "disabled"))
        name = "thinking";
    if (!name || format.thinking == REPLY_THINKING_NONE)
        return 0;
    return refuse_as(refusal, 400, "unsupported_parameter",
                     "'%s' cannot stop this model's thinking; use its template's own switch, such "
                     "as \"chat_template_kwargs\": {\"enable_thinking\": false}",
                     name);
}
