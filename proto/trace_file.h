/* Reads public request traces: times, lengths and prefix-block ids, without text.
 *
 * Mooncake: one object a line, with `timestamp` in ms, `input_length`, `output_length`, and
 * `hash_ids` for blocks of 512 tokens.
 *
 * Agent: one object a file, with `block_size` and `requests`, each of which has `in`, `out`,
 * `hash_ids` and perhaps `model`, and `t` and `think_time` in seconds. Ids are local to the file. A
 * sub-agent's `requests` come in its place, and their times count from its own. */
#pragma once

#include "common/jread.h"

enum { TRACE_TOKENS_MAX = 16 * 1024 * 1024 };

/* Borrowed for the visit. */
struct trace_entry {
    uint64_t conversation; /* an agent file's number, from 1; 0 in Mooncake's format */
    int64_t at_us;         /* negative if an agent's request does not say */
    int64_t think_us;
    uint32_t prompt_tokens, output_tokens, block_tokens;
    /* Whole numbers, one for each block from the first. The last block may be partial, and the
     * prompt may go on past it. */
    const struct jvalue *ids;
    struct str model;
};

/* Returns 0, or -1 with `error` set to stop the reading. */
typedef int trace_visit(void *context, const struct trace_entry *entry, struct error *error);

/* `path` is a file of either format, or a folder of agent files named *.json. Both return 0, or -1
 * with an error that names the bad line or request. A trace without a request is an error. */
int trace_file_load(const char *path, trace_visit *visit, void *context, struct error *error);
int trace_file_parse(struct str text, trace_visit *visit, void *context, struct error *error);
