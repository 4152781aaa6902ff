#include "bench/prompt.h"

#include <stdlib.h>

#include "common/random.h"

enum { BLOCK_TOKENS = KEY_BLOCK_BYTES / KEY_TOKEN_WEIGHT };

static const struct passage *last_passage(const struct workload *workload, size_t request)
{
    return &workload->passages[workload->requests[request].passage];
}

void prompt_write_tokens(const struct workload *workload, size_t request, int32_t *tokens)
{
    for (const struct passage *passage = last_passage(workload, request); passage->end_tokens;
         passage = &workload->passages[passage->parent]) {
        int32_t *own = tokens + passage->end_tokens - passage->tokens;
        uint32_t token = (uint32_t)passage->seed, stride = (uint32_t)(passage->seed >> 32) | 2;
        for (uint32_t i = 0, count = passage->tokens; i < count; i++, token += stride)
            own[i] = (int32_t)(token >> 1);
    }
}

int prompt_build_key(const struct workload *workload, size_t request, struct key *key)
{
    const struct passage *last = last_passage(workload, request), *passages = workload->passages;
    size_t count = 0;
    for (const struct passage *passage = last; passage->end_tokens;
         passage = &passages[passage->parent])
        count += howmany(passage->tokens, BLOCK_TOKENS);
    struct key_block *blocks = reallocarray(key->blocks, count + 1, sizeof *blocks);
    if (!blocks)
        return -1;
    *key = (struct key){blocks, count, count + 1, .weight = last->end_tokens * KEY_TOKEN_WEIGHT};

    for (const struct passage *passage = last; passage->end_tokens;
         passage = &passages[passage->parent]) {
        uint32_t own = howmany(passage->tokens, BLOCK_TOKENS);
        uint32_t start = passage->end_tokens - passage->tokens;
        uint64_t state = passage->seed;
        count -= own;
        for (uint32_t i = 0; i < own; i++)
            blocks[count + i] = (struct key_block){
                .hash = random_next(&state),
                .end = MIN(start + (i + 1) * BLOCK_TOKENS, passage->end_tokens) * KEY_TOKEN_WEIGHT,
                .reply = passage->role == PASSAGE_ASSISTANT,
            };
    }
    return 0;
}
