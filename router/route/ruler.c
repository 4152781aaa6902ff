#include "router/route/ruler.h"

enum {
    EDGES_SEARCHED = 6, /* in each direction */
    /* A shorter prefix is mostly the template, and says little about the text after it. */
    TELLING_WEIGHT = 4 * KEY_BLOCK_BYTES,
};

/* The notch after an answer is filed under its prompt's last block. */
#define ANSWER_OF(hash) (~(hash))

struct point {
    double weight, tokens;
};

static uint32_t find(const struct ruler *ruler, uint64_t hash)
{
    const struct notch *notch = &ruler->notches[hash % RULER_NOTCHES];
    return notch->tag == hash >> 32 ? notch->tokens : 0;
}

static void cut(struct ruler *ruler, uint64_t hash, int64_t tokens)
{
    ruler->notches[hash % RULER_NOTCHES] =
        (struct notch){(uint32_t)(hash >> 32), (uint32_t)MIN(tokens, UINT32_MAX)};
}

static bool ends_part(const struct key *key, size_t block)
{
    return block + 1 == key->count || key->blocks[block + 1].part != key->blocks[block].part;
}

/* The tokens through a block, or 0 if they are not known. */
static uint32_t tokens_through(const struct ruler *ruler, const struct key *key, size_t block)
{
    const struct key_block *blocks = key->blocks;
    if (!blocks[block].reply || !ends_part(key, block))
        return find(ruler, blocks[block].hash);
    size_t asked = block;
    while (asked && blocks[asked].reply)
        asked--;
    uint32_t before = find(ruler, blocks[asked].hash);
    uint32_t after = find(ruler, ANSWER_OF(blocks[asked].hash));
    /* More tokens than bytes: the client has left out a part of the answer, such as reasoning. */
    return before && after > before && after - before <= blocks[block].end - blocks[asked].end
               ? after
               : 0;
}

/* The nearest notch from `block` on, in the direction of `step`; all zero if there is none. */
static struct point search(const struct ruler *ruler, const struct key *key, size_t block, int step)
{
    size_t start = block;
    for (size_t edges = 0; block < key->count && edges < EDGES_SEARCHED; block += (size_t)step) {
        if (block != start && !ends_part(key, block))
            continue;
        uint32_t tokens = tokens_through(ruler, key, block);
        if (tokens)
            return (struct point){key->blocks[block].end, tokens};
        edges++;
    }
    return (struct point){};
}

double ruler_measure(const struct ruler *ruler, const struct key *key, size_t blocks,
                     double tokens_per_weight)
{
    if (!blocks)
        return 0;
    double weight = key->blocks[blocks - 1].end;
    if (key->token_ids)
        return weight / KEY_TOKEN_WEIGHT;
    struct point below = search(ruler, key, blocks - 1, -1);
    if (below.weight == weight)
        return below.tokens;

    struct point above = search(ruler, key, blocks, 1);
    if (above.tokens > below.tokens)
        tokens_per_weight = (above.tokens - below.tokens) / (above.weight - below.weight);
    else if (below.weight >= TELLING_WEIGHT)
        tokens_per_weight = below.tokens / below.weight;
    return below.tokens + (weight - below.weight) * tokens_per_weight;
}

void ruler_prefetch(const struct ruler *ruler, const struct key *key)
{
    for (size_t block = key->count, edges = 0; block-- && edges <= EDGES_SEARCHED;) {
        if (!ends_part(key, block))
            continue;
        uint64_t hash = key->blocks[block].hash;
        __builtin_prefetch(&ruler->notches[hash % RULER_NOTCHES]);
        if (!key->blocks[block].reply)
            __builtin_prefetch(&ruler->notches[ANSWER_OF(hash) % RULER_NOTCHES]);
        edges++;
    }
}

void ruler_note_reply(struct ruler *ruler, const struct key *key, int64_t prompt_tokens,
                      int64_t output_tokens)
{
    /* A batch's usage also counts the prompts that are not keyed. */
    if (!key->count || key->blocks[key->count - 1].end != key->weight || prompt_tokens <= 0)
        return;
    uint64_t hash = key->blocks[key->count - 1].hash;
    cut(ruler, hash, prompt_tokens);
    if (output_tokens > 0)
        cut(ruler, ANSWER_OF(hash), prompt_tokens + output_tokens);
}

void ruler_note_hit(struct ruler *ruler, const struct key *key, size_t blocks,
                    int64_t expected_tokens, int64_t cached_tokens)
{
    /* A hit far from the expected one shows a wrong match, not a wrong measure. */
    if (!blocks || key->blocks[blocks - 1].reply || cached_tokens < expected_tokens / 2 ||
        cached_tokens > 2 * expected_tokens)
        return;
    cut(ruler, key->blocks[blocks - 1].hash, cached_tokens);
}
