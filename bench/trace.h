/* Makes a workload of a public trace, in a format of proto/trace_file.h.
 *
 * Mooncake's is an open loop. Requests with one timestamp are spread evenly up to the next, since
 * some traces' clocks tick only every few seconds.
 *
 * An agent's is a closed loop, with think times capped at 60 s. A conversation ends at its first
 * prompt that does not fit in TRACE_AGENT_CONTEXT_TOKENS. */
#pragma once

#include "bench/workload.h"
#include "proto/trace_file.h"

enum { TRACE_AGENT_CONTEXT_TOKENS = 131072 };

/* `path` is a file of either format, or a folder of agent files named *.json. Both return 0, or -1
 * with an empty workload and an error that names the bad line or request. */
int trace_load(struct workload *workload, const char *path, struct error *error);
int trace_parse(struct workload *workload, struct str text, struct error *error);
