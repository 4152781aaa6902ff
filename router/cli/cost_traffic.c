#include "router/cli/cost_traffic.h"

#include <stdckdint.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "proto/key_chain.h"
#include "proto/trace_file.h"

enum { BLOCK_ROOT = 0, SLOTS_MIN = 1024 };
constexpr int64_t NEVER_USED = INT64_MIN;

struct block {
    uint64_t hash; /* of the whole prefix */
    int64_t used_us;
    uint32_t parent, end_tokens;
};

struct request {
    int64_t at_us;
    const struct price *price;
    uint32_t number, last_block, prompt_tokens, output_tokens;
};

static struct block *blocks_of(const struct cost_traffic *traffic)
{
    return (struct block *)traffic->blocks.data;
}

static size_t count_blocks(const struct cost_traffic *traffic)
{
    return traffic->blocks.len / sizeof(struct block);
}

/* ---- Reading ---- */

static uint32_t *slot_of(const struct cost_traffic *traffic, uint64_t hash)
{
    size_t slot = hash & (traffic->slot_count - 1);
    while (traffic->slots[slot] && blocks_of(traffic)[traffic->slots[slot]].hash != hash)
        slot = (slot + 1) & (traffic->slot_count - 1);
    return &traffic->slots[slot];
}

static void grow_slots(struct cost_traffic *traffic)
{
    if (!count_blocks(traffic))
        buf_append(&traffic->blocks, &(struct block){}, sizeof(struct block));
    free(traffic->slots);
    traffic->slot_count = MAX(2 * traffic->slot_count, (size_t)SLOTS_MIN);
    traffic->slots = traffic->slot_count <= UINT32_MAX
                         ? calloc(traffic->slot_count, sizeof *traffic->slots)
                         : nullptr;
    traffic->blocks.failed |= !traffic->slots;
    for (uint32_t i = 1; traffic->slots && i < count_blocks(traffic); i++)
        *slot_of(traffic, blocks_of(traffic)[i].hash) = i;
}

/* Makes the block that `hash` stands for the request's last. */
static void extend(struct cost_traffic *traffic, struct request *request, uint64_t hash,
                   uint32_t end_tokens)
{
    if (!traffic->blocks.failed && 2 * count_blocks(traffic) >= traffic->slot_count)
        grow_slots(traffic);
    if (traffic->blocks.failed)
        return;
    uint32_t *slot = slot_of(traffic, hash);
    if (!*slot) {
        struct block block = {hash, .parent = request->last_block, .end_tokens = end_tokens};
        *slot = (uint32_t)count_blocks(traffic);
        buf_append(&traffic->blocks, &block, sizeof block);
    }
    request->last_block = *slot;
}

static int add(struct cost_traffic *traffic, struct request request, struct str model,
               struct error *error)
{
    bool untimed = request.at_us < 0;
    if (traffic->request_count && untimed != traffic->untimed)
        return error_set(error, "either every request or none must have a timestamp");
    if (!(request.price = traffic->pricer(traffic->pricer_context, model, error)))
        return -1;
    traffic->untimed = untimed;
    request.number = (uint32_t)traffic->request_count++;
    if (untimed && ckd_mul(&request.at_us, traffic->interval_us, request.number))
        return error_set(error, "--interval is too long for so many requests");
    buf_append(&traffic->requests, &request, sizeof request);
    return traffic->requests.failed || traffic->blocks.failed ? error_set(error, "out of memory")
                                                              : 0;
}

static int add_traced(void *traffic, const struct trace_entry *entry, struct error *error)
{
    struct request request = {.at_us = entry->at_us,
                              .prompt_tokens = entry->prompt_tokens,
                              .output_tokens = entry->output_tokens};
    uint64_t hash = key_hash(entry->model.data, entry->model.len, entry->conversation);
    int64_t id_and_end[2] = {};
    JVALUE_EACH (item, entry->ids) {
        jvalue_int(item, &id_and_end[0]);
        id_and_end[1] = MIN(id_and_end[1] + entry->block_tokens, entry->prompt_tokens);
        hash = key_hash(id_and_end, sizeof id_and_end, hash);
        extend(traffic, &request, hash, (uint32_t)id_and_end[1]);
    }
    return add(traffic, request, entry->model, error);
}

static int read_output_tokens(const struct jvalue *record, uint32_t *tokens, struct error *error)
{
    const struct jvalue *usage = jvalue_get(record, "usage");
    const struct jvalue *count = jvalue_get(usage, "completion_tokens");
    int64_t value = 0;
    count = count ? count : jvalue_get(usage, "output_tokens");
    if (count && (!jvalue_int(count, &value) || value < 0 || value > INT32_MAX))
        return error_set(error, "the output tokens in \"usage\" must be a whole number, unquoted");
    *tokens = (uint32_t)value;
    return 0;
}

static int add_logged(void *traffic, const struct logged_body *logged, struct error *error)
{
    struct key key = {};
    if (!api_prefills(logged->api))
        return 0;
    struct request request = {.at_us = logged->at_us};
    if (read_output_tokens(logged->record, &request.output_tokens, error))
        return -1;
    if (key_build(&key, logged->api, logged->body))
        return error_set(error, "out of memory");
    request.prompt_tokens = key.weight / KEY_TOKEN_WEIGHT;
    uint64_t tenant = key_hash(logged->tenant.data, logged->tenant.len, 0);
    for (size_t i = 0; i < key.count; i++)
        extend(traffic, &request, key.blocks[i].hash ^ tenant,
               key.blocks[i].end / KEY_TOKEN_WEIGHT);
    key_free(&key);
    return add(traffic, request, jvalue_text(jvalue_get(logged->body, "model")), error);
}

static int compare_times(const void *left, const void *right)
{
    const struct request *a = left, *b = right;
    if (a->at_us != b->at_us)
        return a->at_us < b->at_us ? -1 : 1;
    return a->number < b->number ? -1 : 1;
}

static int end_reading(struct cost_traffic *traffic, int result, struct error *error)
{
    if (result)
        return -1;
    if (!traffic->request_count)
        return error_set(error, "it has no requests for inference");
    qsort(traffic->requests.data, traffic->request_count, sizeof(struct request), compare_times);
    return 0;
}

/* A tool's schema may name anything, so a log is known by what comes first. */
static bool is_log(struct str text)
{
    const char *ids = text.len ? memmem(text.data, text.len, "\"hash_ids\"", 10) : nullptr;
    struct str before = {text.data, ids ? (size_t)(ids - text.data) : text.len};
    return ids ? str_contains(before, "\"messages\"") || str_contains(before, "\"tools\"")
               : str_starts(str_trim(str_without_bom(text)), "#") ||
                     str_contains(text, "\"messages\"") || str_contains(text, "\"prompt\"") ||
                     str_contains(text, "\"input\"");
}

int cost_traffic_parse(struct cost_traffic *traffic, struct str text, struct error *error)
{
    if (!(traffic->estimated = is_log(text)))
        return end_reading(traffic, trace_file_parse(text, add_traced, traffic, error), error);
    return end_reading(traffic, body_log_parse(text, add_logged, traffic, error), error);
}

int cost_traffic_load(struct cost_traffic *traffic, const char *path, struct error *error)
{
    struct stat status;
    if (!stat(path, &status) && S_ISDIR(status.st_mode))
        return end_reading(traffic, trace_file_load(path, add_traced, traffic, error), error);
    struct buf text = {};
    int result = buf_read_file(&text, path, error);
    if (!result && cost_traffic_parse(traffic, buf_str(&text), error))
        result = error_wrap(error, "%s", path);
    buf_free(&text);
    return result;
}

void cost_traffic_free(struct cost_traffic *traffic)
{
    buf_free(&traffic->blocks);
    buf_free(&traffic->requests);
    free(traffic->slots);
}

/* ---- Playing ---- */

/* Returns the tokens of its longest prefix that is still cached, and renews the whole prompt. */
static uint32_t use_prefix(struct block *blocks, const struct request *request, int64_t ttl_us)
{
    uint32_t cached_tokens = 0;
    for (uint32_t i = request->last_block; i != BLOCK_ROOT; i = blocks[i].parent) {
        struct block *block = &blocks[i];
        if (block->used_us != NEVER_USED && request->at_us - block->used_us <= ttl_us)
            cached_tokens = MAX(cached_tokens, block->end_tokens);
        block->used_us = request->at_us;
    }
    return MIN(cached_tokens, request->prompt_tokens);
}

static void charge(struct cost_scenario *scenario, const struct price *price,
                   const struct token_counts *tokens)
{
    struct bill bill = price_bill(price, tokens), *sum = &scenario->bill;
    scenario->tokens.input += tokens->input;
    scenario->tokens.output += tokens->output;
    scenario->tokens.read += tokens->read;
    scenario->tokens.write_5m += tokens->write_5m;
    scenario->tokens.write_1h += tokens->write_1h;
    sum->input += bill.input;
    sum->output += bill.output;
    sum->read += bill.read;
    sum->write += bill.write;
    sum->total += bill.total;
    sum->without_cache += bill.without_cache;
    sum->saved += bill.saved;
}

void cost_traffic_play(struct cost_traffic *traffic, struct cost_scenario *scenario)
{
    struct block *blocks = blocks_of(traffic);
    for (size_t i = 0; i < count_blocks(traffic); i++)
        blocks[i].used_us = NEVER_USED;
    for (size_t i = 0; i < traffic->request_count; i++) {
        const struct request *request = (const struct request *)traffic->requests.data + i;
        struct token_counts tokens = {.output = request->output_tokens};
        if (request->prompt_tokens < scenario->prefix_tokens_min) {
            tokens.input = request->prompt_tokens;
        } else {
            uint32_t cached_tokens = use_prefix(blocks, request, scenario->ttl_us);
            tokens.read = cached_tokens < scenario->prefix_tokens_min ? 0 : cached_tokens;
            *(scenario->ttl_us <= COST_TTL_SHORT_US ? &tokens.write_5m : &tokens.write_1h) =
                request->prompt_tokens - tokens.read;
        }
        charge(scenario, request->price, &tokens);
    }
}
