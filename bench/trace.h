/* Reads public request traces: times, lengths and prefix-block ids, without text.
 *
 * Mooncake (an open loop): one object a line, with `timestamp` in ms, `input_length`,
 * `output_length`, and `hash_ids` for blocks of 512 tokens. Requests with one timestamp are spread
 * evenly up to the next, since some traces' clocks tick only every few seconds.
 *
 * Agent (a closed loop): one object a file, with `block_size` and `requests`, each of which has
 * `in`, `out`, `hash_ids` and perhaps `think_time` in seconds, which is capped at 60. Ids are local
 * to the file. A sub-agent's `requests` are played in its place. A conversation ends at its first
 * prompt that does not fit in TRACE_AGENT_CONTEXT_TOKENS. */
#pragma once

#include "bench/workload.h"
#include "common/str.h"

enum { TRACE_AGENT_CONTEXT_TOKENS = 131072, TRACE_TOKENS_MAX = 16 * 1024 * 1024 };

/* `path` is a file of either format, or a folder of agent files named *.json. Both return 0, or -1
 * with an empty workload and an error that names the bad line or request. */
int trace_load(struct workload *workload, const char *path, struct error *error);
int trace_parse(struct workload *workload, struct str text, struct error *error);
