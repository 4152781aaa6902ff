#include "worker/serve/place.h"

/* The byte at which a block is known to end. The last one ends with the prompt at the latest. */
static size_t edge_of(const struct key *key, size_t block, const struct place_prompt *prompt)
{
    uint32_t part = key->blocks[block].part;
    bool last = block + 1 == key->count;
    if (!last && key->blocks[block + 1].part == part)
        return PLACE_NO_EDGE;
    size_t edge = PLACE_NO_EDGE;
    if (part == KEY_PART_SYSTEM && prompt->system_edge)
        edge = prompt->system_edge;
    if (part >= KEY_PART_MESSAGES && part - KEY_PART_MESSAGES < prompt->edge_count)
        edge = prompt->edges[part - KEY_PART_MESSAGES];
    return last ? MIN(edge, prompt->bytes) : edge;
}

static size_t token_start(const struct place_prompt *prompt, uint32_t token)
{
    return prompt->offsets ? prompt->offsets[token] : (size_t)token * prompt->token_bytes;
}

uint32_t place_tokens_before(const struct place_prompt *prompt, size_t byte)
{
    uint32_t low = 0, high = prompt->token_count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (token_start(prompt, middle) < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void place_marks(const struct key *key, const struct place_prompt *prompt, struct buf *marks)
{
    size_t placed = 0, from_byte = 0;
    for (size_t block = 0; block < key->count; block++) {
        size_t edge = edge_of(key, block, prompt);
        if (edge == PLACE_NO_EDGE)
            continue;
        uint64_t bytes = MAX(edge, from_byte) - from_byte;
        uint32_t from_weight = placed ? key->blocks[placed - 1].end : 0;
        uint32_t weight = MAX(key->blocks[block].end - from_weight, 1);
        for (; placed <= block; placed++) {
            size_t end = from_byte + bytes * (key->blocks[placed].end - from_weight) / weight;
            struct engine_mark mark = {key->blocks[placed].hash, place_tokens_before(prompt, end),
                                       .covers_output =
                                           prompt->edge_count && placed + 1 == key->count};
            buf_append(marks, &mark, sizeof mark);
        }
        from_byte += bytes;
    }
}
