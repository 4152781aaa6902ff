/* A workload's prompt as an engine and a router see it, without going through text. */
#pragma once

#include "bench/workload.h"
#include "proto/key.h"

/* Writes all workload_prompt_tokens() of them. None is negative. */
void prompt_write_tokens(const struct workload *workload, size_t request, int32_t *tokens);

/* Replaces what `key` held with a key like key_build()'s, at KEY_TOKEN_WEIGHT a token. Returns 0,
 * or -1 when out of memory. */
int prompt_build_key(const struct workload *workload, size_t request, struct key *key);
