/* Renders an OpenAI-form conversation into a prompt with the model's own chat template, as
 * `transformers` does after vLLM has normalised the messages. Threads may share a loaded one. */
#pragma once

#include "common/jread.h"
#include "worker/text/reply.h"

struct chat;

/* Reads chat_template.jinja, or else tokenizer_config.json. Sets `*chat` to null and succeeds if
 * the model has no template, as a base model may not. Fails, naming the construct, on a template
 * that needs more of Jinja than there is here. */
int chat_load(const char *folder, struct chat **chat, struct error *error);
void chat_free(struct chat *chat);

/* Whether the template shows `tools` to the model and asks for calls in a form that reply.h reads.
 * If not, chat_render() refuses a request that has tools. */
bool chat_supports_tools(const struct chat *chat);

struct chat_request {
    const struct jvalue *messages;
    const struct jvalue *tools;  /* or nullptr */
    const struct jvalue *kwargs; /* `chat_template_kwargs`, or nullptr */
    bool add_generation_prompt;
    /* Optional, one for each message: receives the prompt's length once the text of that message's
     * content is written. They never fall: a message whose content is not shown, or not in order,
     * gets the figure of the one before it. */
    size_t *content_ends;
};

/* Appends the prompt, which is to be encoded without ENCODE_ADD_SPECIAL. A failure is the client's
 * (a malformed message, the template's raise_exception, a limit), unless `prompt->failed` says that
 * memory ran out. */
int chat_render(const struct chat *chat, const struct chat_request *request, struct buf *prompt,
                struct error *error);

/* How to read what the model generates after `prompt`. `with_tools` says whether calls may come. */
struct reply_format chat_reply_format(const struct chat *chat, struct str prompt, bool with_tools);
