/* Separates generated text into reasoning, content and tool calls, as it arrives.
 *
 *   <think>REASONING</think>CONTENT<tool_call>{"name": .., "arguments": {..}}</tool_call>...
 *   {"name": .., "parameters": {..}}; ...        (Llama 3: calls are the whole reply)
 *
 * Text is held back only while it could still be a tag or a call, or the white space around one. A
 * call is reported once it is whole and valid; anything else that looked like one is content. The
 * parts do not depend on where the text was cut. */
#pragma once

#include "common/buf.h"

enum reply_tools { REPLY_TOOLS_NONE, REPLY_TOOLS_HERMES, REPLY_TOOLS_LLAMA3 };

enum reply_thinking {
    REPLY_THINKING_NONE,
    REPLY_THINKING_MAY_OPEN, /* the reply may start with <think> */
    REPLY_THINKING_OPEN,     /* the prompt ended with it */
};

/* With both zero, all text is content and nothing is held. */
struct reply_format {
    enum reply_tools tools;
    enum reply_thinking thinking;
};

/* For an answer whose first words are put in the prompt: closes a <think> with which that ends. */
void reply_skip_thinking(struct reply_format *format, struct buf *prompt);

/* Appends the opening of a call to `name`, or to any function if that is empty. A model whose
 * prompt ends with it has to go on with the call. Its reader must be given the opening first. */
void reply_open_call(struct reply_format format, struct str name, struct buf *out);

enum reply_kind { REPLY_CONTENT, REPLY_REASONING, REPLY_TOOL_CALL };

struct reply_part {
    enum reply_kind kind;
    struct str text; /* whole UTF-8, never empty; for a call, its arguments as a JSON object */
    struct str name; /* of the function called */
};

/* `part` is borrowed for the call. */
typedef void reply_fn(void *context, const struct reply_part *part);

struct reply_reader;

/* Null when out of memory. */
struct reply_reader *reply_reader_new(struct reply_format format, reply_fn *on_part, void *context);
void reply_reader_free(struct reply_reader *reader);

/* `text` is whole UTF-8. Both return -1 when out of memory. */
int reply_reader_push(struct reply_reader *reader, struct str text);
/* Reports what was held back. */
int reply_reader_finish(struct reply_reader *reader);
