#include "bench/trace.h"

#include <stdlib.h>

constexpr int64_t THINK_US_MAX = 60 * SECOND_US;
constexpr int64_t AGENT_DURATION_US = 1800 * SECOND_US;

struct reader {
    struct workload *workload;
    /* Passages by seed, with open addressing; PASSAGE_ROOT marks a free slot. */
    uint32_t *slots;
    size_t slot_count;
    /* Of the agent file being read. */
    uint64_t conversation;
    bool ended;
};

static uint32_t *slot_of(const struct reader *reader, uint64_t seed)
{
    size_t slot = seed & (reader->slot_count - 1);
    while (reader->slots[slot] && reader->workload->passages[reader->slots[slot]].seed != seed)
        slot = (slot + 1) & (reader->slot_count - 1);
    return &reader->slots[slot];
}

static void grow_slots(struct reader *reader)
{
    struct workload *workload = reader->workload;
    free(reader->slots);
    reader->slot_count = MAX(4 * reader->slot_count, 1024);
    reader->slots = calloc(reader->slot_count, sizeof *reader->slots);
    workload->failed |= !reader->slots;
    for (uint32_t i = 1; reader->slots && i < workload->passage_count; i++)
        *slot_of(reader, workload->passages[i].seed) = i;
}

static uint32_t intern(struct reader *reader, uint32_t parent, uint64_t id, uint32_t tokens)
{
    struct workload *workload = reader->workload;
    if (!workload->failed && 2 * workload->passage_count >= reader->slot_count)
        grow_slots(reader);
    if (workload->failed)
        return PASSAGE_ROOT;
    id = id * TRACE_TOKENS_MAX + tokens + (reader->conversation << 48);
    uint32_t *slot = slot_of(reader, passage_seed(workload, parent, id));
    if (!*slot)
        *slot = workload_add_passage(workload, parent, id, tokens, PASSAGE_USER);
    return *slot;
}

/* What the ids do not cover is a passage that no other prompt has. */
static int add_request(void *context, const struct trace_entry *entry, struct error *error)
{
    struct reader *reader = context;
    struct workload *workload = reader->workload;
    struct workload_request request = {.at_us = entry->at_us,
                                       .output_tokens = MAX(entry->output_tokens, 1)};
    if (entry->conversation) {
        request.at_us = MIN(entry->think_us, THINK_US_MAX);
        request.opens = entry->conversation != reader->conversation;
        reader->conversation = entry->conversation;
        reader->ended =
            (reader->ended && !request.opens) || entry->prompt_tokens >= TRACE_AGENT_CONTEXT_TOKENS;
        if (reader->ended)
            return 0;
    }
    uint32_t left = entry->prompt_tokens;
    JVALUE_EACH (item, entry->ids) {
        int64_t id = 0;
        uint32_t tokens = MIN(left, entry->block_tokens);
        jvalue_int(item, &id);
        request.passage = intern(reader, request.passage, (uint64_t)id, tokens);
        left -= tokens;
    }
    if (left)
        request.passage = intern(reader, request.passage, ~workload->request_count, left);
    workload_add_request(workload, request);
    return workload->failed ? error_set(error, "out of memory") : 0;
}

static void spread_ticks(struct workload *workload)
{
    struct workload_request *requests = workload->requests;
    int64_t origin_us = requests[0].at_us, tick_us = 0;
    for (size_t first = 0, end = 0; first < workload->request_count; first = end) {
        int64_t at_us = requests[first].at_us;
        while (end < workload->request_count && requests[end].at_us == at_us)
            end++;
        /* The last tick is as long as the one before it. */
        if (end < workload->request_count)
            tick_us = requests[end].at_us - at_us;
        for (size_t i = first; i < end; i++)
            requests[i].at_us =
                at_us - origin_us + tick_us / (int64_t)(end - first) * (int64_t)(i - first);
    }
}

static struct reader reader_open(struct workload *workload)
{
    *workload = (struct workload){};
    return (struct reader){.workload = workload};
}

static int reader_close(struct reader *reader, int result, struct error *error)
{
    struct workload *workload = reader->workload;
    free(reader->slots);
    if (!result && !workload->request_count)
        result = error_set(error, "the trace has no requests that fit the context");
    if (result) {
        workload_free(workload);
    } else if (reader->conversation) {
        workload->closed_loop = true;
        workload->duration_us = AGENT_DURATION_US;
        workload->usual_load = 32;
    } else {
        workload->usual_load = 2;
        workload_sort(workload);
        spread_ticks(workload);
    }
    return result;
}

int trace_parse(struct workload *workload, struct str text, struct error *error)
{
    struct reader reader = reader_open(workload);
    return reader_close(&reader, trace_file_parse(text, add_request, &reader, error), error);
}

int trace_load(struct workload *workload, const char *path, struct error *error)
{
    struct reader reader = reader_open(workload);
    return reader_close(&reader, trace_file_load(path, add_request, &reader, error), error);
}
