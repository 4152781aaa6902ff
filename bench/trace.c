#include "bench/trace.h"

#include <dirent.h>
#include <stdlib.h>

#include "common/jread.h"

enum { MOONCAKE_BLOCK_TOKENS = 512, THINK_S_MAX = 60 };

#define TIMESTAMP_MS_MAX 1e15
#define AGENT_DURATION_US (1800 * SECOND_US)

struct reader {
    struct workload *workload;
    struct jreader *json;
    /* Passages by seed, with open addressing; PASSAGE_ROOT marks a free slot. */
    uint32_t *slots;
    size_t slot_count;
    /* Of the agent file being read. */
    uint64_t conversation;
    uint32_t block_tokens;
    bool opened, ended;
};

/* ---- Prompts ---- */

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

static int read_tokens(const struct jvalue *object, const char *name, int64_t least,
                       uint32_t *tokens, struct error *error)
{
    int64_t value = -1;
    jvalue_int(jvalue_get(object, name), &value);
    *tokens = (uint32_t)value;
    if (value < least || value >= TRACE_TOKENS_MAX)
        return error_set(error, "\"%s\" must be a whole number from %jd to %d", name, least,
                         TRACE_TOKENS_MAX - 1);
    return 0;
}

/* What the ids do not cover is a passage that no other prompt has. */
static int add_request(struct reader *reader, const struct jvalue *ids, uint32_t prompt_tokens,
                       struct workload_request request, struct error *error)
{
    struct workload *workload = reader->workload;
    if (!jvalue_is(ids, JVALUE_ARRAY))
        return error_set(error, "\"hash_ids\" must be an array");
    uint32_t left = prompt_tokens;
    JVALUE_EACH (item, ids) {
        int64_t id;
        if (!jvalue_int(item, &id))
            return error_set(error, "\"hash_ids\" must hold whole numbers");
        if (!left)
            return error_set(error, "%zu \"hash_ids\" are too many for %u tokens in blocks of %u",
                             ids->count, prompt_tokens, reader->block_tokens);
        uint32_t tokens = MIN(left, reader->block_tokens);
        request.passage = intern(reader, request.passage, (uint64_t)id, tokens);
        left -= tokens;
    }
    if (left)
        request.passage = intern(reader, request.passage, ~workload->request_count, left);
    request.output_tokens = MAX(request.output_tokens, 1);
    workload_add_request(workload, request);
    return workload->failed ? error_set(error, "out of memory") : 0;
}

/* ---- Mooncake ---- */

static int read_line(struct reader *reader, struct str line, struct error *error)
{
    const struct jvalue *object = jreader_parse(reader->json, line, error);
    if (!object)
        return -1;
    double at_ms = jvalue_number(jvalue_get(object, "timestamp"), -1);
    if (at_ms < 0 || at_ms > TIMESTAMP_MS_MAX)
        return error_set(error, "\"timestamp\" must be a number of milliseconds, 0 or more");
    struct workload_request request = {.at_us = (int64_t)(at_ms * MILLISECOND_US)};
    uint32_t prompt_tokens;
    if (read_tokens(object, "input_length", 1, &prompt_tokens, error) ||
        read_tokens(object, "output_length", 0, &request.output_tokens, error))
        return -1;
    return add_request(reader, jvalue_get(object, "hash_ids"), prompt_tokens, request, error);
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

static int read_mooncake(struct reader *reader, struct str text, struct error *error)
{
    reader->block_tokens = MOONCAKE_BLOCK_TOKENS;
    for (size_t number = 1; text.len; number++) {
        struct str line = str_trim(str_cut(&text, '\n'));
        if (line.len && read_line(reader, line, error))
            return error_wrap(error, "line %zu", number);
    }
    struct workload *workload = reader->workload;
    workload->usual_load = 2;
    if (workload->request_count) {
        workload_sort(workload);
        spread_ticks(workload);
    }
    return 0;
}

/* ---- Agents ---- */

static int read_agent_request(struct reader *reader, const struct jvalue *entry,
                              struct error *error)
{
    double think_s = MIN(jvalue_number(jvalue_get(entry, "think_time"), 0), THINK_S_MAX);
    struct workload_request request = {.at_us = (int64_t)(MAX(think_s, 0) * SECOND_US),
                                       .opens = !reader->opened};
    uint32_t prompt_tokens;
    if (read_tokens(entry, "in", 1, &prompt_tokens, error) ||
        read_tokens(entry, "out", 0, &request.output_tokens, error))
        return -1;
    reader->ended = prompt_tokens >= TRACE_AGENT_CONTEXT_TOKENS;
    reader->opened = true;
    return reader->ended
               ? 0
               : add_request(reader, jvalue_get(entry, "hash_ids"), prompt_tokens, request, error);
}

static int read_agent_requests(struct reader *reader, const struct jvalue *entries,
                               struct error *error)
{
    if (!jvalue_is(entries, JVALUE_ARRAY))
        return error_set(error, "\"requests\" must be an array");
    size_t number = 0;
    JVALUE_EACH (entry, entries) {
        const struct jvalue *inner = jvalue_get(entry, "requests");
        number++;
        if (reader->ended)
            break;
        if (inner ? read_agent_requests(reader, inner, error)
                  : read_agent_request(reader, entry, error))
            return error_wrap(error, "request %zu", number);
    }
    return 0;
}

static int read_agent(struct reader *reader, const struct jvalue *file, struct error *error)
{
    reader->workload->closed_loop = true;
    reader->workload->duration_us = AGENT_DURATION_US;
    reader->workload->usual_load = 32;
    reader->conversation++;
    reader->opened = reader->ended = false;
    if (read_tokens(file, "block_size", 1, &reader->block_tokens, error))
        return -1;
    return read_agent_requests(reader, jvalue_get(file, "requests"), error);
}

static int is_json_file(const struct dirent *entry)
{
    const char *extension = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && extension && !strcmp(extension, ".json");
}

static int read_agent_file(struct reader *reader, const char *folder, const char *name,
                           struct error *error)
{
    struct buf path = {0};
    buf_printf(&path, "%s/%s", folder, name);
    const struct jvalue *file = jreader_load(reader->json, buf_cstr(&path), error);
    buf_free(&path);
    if (!file)
        return -1;
    return read_agent(reader, file, error) ? error_wrap(error, "%s", name) : 0;
}

/* ---- Either ---- */

static int read_text(struct reader *reader, struct str text, struct error *error)
{
    if (str_starts(text, "\xef\xbb\xbf"))
        text = str_skip(text, 3);
    if (str_starts(text, "\xfd"
                         "7zXZ") ||
        str_starts(text, "\x1f\x8b"))
        return error_set(error, "it is compressed: unpack it, and name the file or folder inside");
    if (!str_contains(text, "\"block_size\"") || str_contains(text, "\"input_length\""))
        return read_mooncake(reader, text, error);
    const struct jvalue *file = jreader_parse(reader->json, text, error);
    return file ? read_agent(reader, file, error) : -1;
}

static int reader_open(struct reader *reader, struct workload *workload, struct error *error)
{
    *workload = (struct workload){0};
    *reader = (struct reader){.workload = workload, .json = jreader_new()};
    return reader->json ? 0 : error_set(error, "out of memory");
}

static int reader_close(struct reader *reader, int result, struct error *error)
{
    if (!result && !reader->workload->request_count)
        result = error_set(error, "it has no requests");
    if (result)
        workload_free(reader->workload);
    jreader_free(reader->json);
    free(reader->slots);
    return result;
}

int trace_parse(struct workload *workload, struct str text, struct error *error)
{
    struct reader reader;
    if (reader_open(&reader, workload, error))
        return -1;
    return reader_close(&reader, read_text(&reader, text, error), error);
}

static int load_file(struct workload *workload, const char *path, struct error *error)
{
    struct buf text = {0};
    int result = buf_read_file(&text, path, error);
    if (!result && trace_parse(workload, buf_str(&text), error))
        result = error_wrap(error, "%s", path);
    buf_free(&text);
    return result;
}

int trace_load(struct workload *workload, const char *path, struct error *error)
{
    *workload = (struct workload){0};
    struct dirent **entries;
    int count = scandir(path, &entries, is_json_file, alphasort);
    if (count < 0)
        return load_file(workload, path, error);

    struct reader reader;
    int result = reader_open(&reader, workload, error);
    for (int i = 0; i < count; i++) {
        if (!result)
            result = read_agent_file(&reader, path, entries[i]->d_name, error);
        free(entries[i]);
    }
    free(entries);
    return reader_close(&reader, result, error) ? error_wrap(error, "%s", path) : 0;
}
