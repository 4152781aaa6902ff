#include "router/upstream/responses.h"

#include <xxhash.h>

uint64_t response_id_of(struct str text)
{
    return text.len ? MAX(XXH3_64bits(text.data, text.len), 1) : 0;
}

const struct response_owner *responses_find(const struct responses *responses, uint64_t id)
{
    const struct response_owner *set = responses->sets[id % RESPONSE_SETS];
    for (size_t i = 0; i < RESPONSE_WAYS; i++)
        if (set[i].id == id)
            return &set[i];
    return nullptr;
}

void responses_add(struct responses *responses, const struct response_owner *owner)
{
    struct response_owner *set = responses->sets[owner->id % RESPONSE_SETS];
    if (responses_find(responses, owner->id))
        return;
    memmove(set + 1, set, (RESPONSE_WAYS - 1) * sizeof *set);
    set[0] = *owner;
}
