/* Turns a request's messages and tools into what a chat template expects, as vLLM does. Both fail
 * the run on what is malformed, naming the place. */
#pragma once

#include "worker/text/jinja/value.h"

struct message_rules {
    bool has_developer_role; /* if not, such messages become system messages */
    bool has_tools;
};

/* Each content carries its message's number, from 1, as its mark. `*reader` is made when a tool
 * call's arguments need parsing, and the caller frees it. */
struct value messages_convert(struct run *run, const struct jvalue *messages,
                              struct message_rules rules, struct jreader **reader);

/* None if there are no tools. */
struct value messages_convert_tools(struct run *run, const struct jvalue *tools,
                                    struct message_rules rules);
