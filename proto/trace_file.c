#include "proto/trace_file.h"

#include <dirent.h>
#include <stdlib.h>

enum { MOONCAKE_BLOCK_TOKENS = 512 };

constexpr double TIMESTAMP_MS_MAX = 1e15;
constexpr double AGENT_SECONDS_MAX = 1e10;

struct reader {
    trace_visit *visit;
    void *context;
    struct jreader *json;
    struct trace_entry entry;
    size_t count;
};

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

static int read_request(struct reader *reader, const struct jvalue *object, const char *prompt_name,
                        const char *output_name, struct error *error)
{
    struct trace_entry *entry = &reader->entry;
    if (read_tokens(object, prompt_name, 1, &entry->prompt_tokens, error) ||
        read_tokens(object, output_name, 0, &entry->output_tokens, error))
        return -1;
    entry->model = jvalue_text(jvalue_get(object, "model"));
    entry->ids = jvalue_get(object, "hash_ids");
    if (!jvalue_is(entry->ids, JVALUE_ARRAY))
        return error_set(error, "\"hash_ids\" must be an array");
    JVALUE_EACH (item, entry->ids) {
        int64_t id;
        if (!jvalue_int(item, &id))
            return error_set(error, "\"hash_ids\" must hold whole numbers");
    }
    if (entry->ids->count > howmany(entry->prompt_tokens, entry->block_tokens))
        return error_set(error, "%zu \"hash_ids\" are too many for %u tokens in blocks of %u",
                         entry->ids->count, entry->prompt_tokens, entry->block_tokens);
    reader->count++;
    return reader->visit(reader->context, entry, error);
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
    reader->entry.at_us = (int64_t)(at_ms * MILLISECOND_US);
    return read_request(reader, object, "input_length", "output_length", error);
}

static int read_mooncake(struct reader *reader, struct str text, struct error *error)
{
    reader->entry.block_tokens = MOONCAKE_BLOCK_TOKENS;
    for (size_t number = 1; text.len; number++) {
        struct str line = str_trim(str_cut(&text, '\n'));
        if (line.len && read_line(reader, line, error))
            return error_wrap(error, "line %zu", number);
    }
    return 0;
}

/* ---- Agents ---- */

/* Negative if it is missing. */
static int64_t read_seconds_us(const struct jvalue *object, const char *name)
{
    double seconds = jvalue_number(jvalue_get(object, name), -1);
    return seconds < 0 ? -1 : (int64_t)(MIN(seconds, AGENT_SECONDS_MAX) * SECOND_US);
}

static int read_agent_requests(struct reader *reader, const struct jvalue *objects,
                               int64_t origin_us, struct error *error)
{
    if (!jvalue_is(objects, JVALUE_ARRAY))
        return error_set(error, "\"requests\" must be an array");
    size_t number = 0;
    JVALUE_EACH (object, objects) {
        const struct jvalue *inner = jvalue_get(object, "requests");
        int64_t after_us = read_seconds_us(object, "t");
        int64_t think_us = read_seconds_us(object, "think_time");
        reader->entry.at_us = after_us < 0 || origin_us < 0 ? -1 : origin_us + after_us;
        reader->entry.think_us = MAX(think_us, 0);
        number++;
        if (inner ? read_agent_requests(reader, inner, reader->entry.at_us, error)
                  : read_request(reader, object, "in", "out", error))
            return error_wrap(error, "request %zu", number);
    }
    return 0;
}

static int read_agent(struct reader *reader, const struct jvalue *file, struct error *error)
{
    reader->entry.conversation++;
    if (read_tokens(file, "block_size", 1, &reader->entry.block_tokens, error))
        return -1;
    return read_agent_requests(reader, jvalue_get(file, "requests"), 0, error);
}

static int is_json_file(const struct dirent *entry)
{
    const char *extension = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && extension && !strcmp(extension, ".json");
}

static int read_agent_file(struct reader *reader, const char *folder, const char *name,
                           struct error *error)
{
    struct buf path = {};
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
    text = str_without_bom(text);
    if (str_starts(text, "\xfd"
                         "7zXZ") ||
        str_starts(text, "\x1f\x8b"))
        return error_set(error, "it is compressed: unpack it, and name the file or folder inside");
    if (!str_contains(text, "\"block_size\"") || str_contains(text, "\"input_length\""))
        return read_mooncake(reader, text, error);
    const struct jvalue *file = jreader_parse(reader->json, text, error);
    return file ? read_agent(reader, file, error) : -1;
}

static int reader_open(struct reader *reader, trace_visit *visit, void *context,
                       struct error *error)
{
    *reader = (struct reader){.visit = visit, .context = context, .json = jreader_new()};
    return reader->json ? 0 : error_set(error, "out of memory");
}

static int reader_close(struct reader *reader, int result, struct error *error)
{
    jreader_free(reader->json);
    return result || reader->count ? result : error_set(error, "it has no requests");
}

int trace_file_parse(struct str text, trace_visit *visit, void *context, struct error *error)
{
    struct reader reader;
    if (reader_open(&reader, visit, context, error))
        return -1;
    return reader_close(&reader, read_text(&reader, text, error), error);
}

static int load_file(const char *path, trace_visit *visit, void *context, struct error *error)
{
    struct buf text = {};
    int result = buf_read_file(&text, path, error);
    if (!result && trace_file_parse(buf_str(&text), visit, context, error))
        result = error_wrap(error, "%s", path);
    buf_free(&text);
    return result;
}

int trace_file_load(const char *path, trace_visit *visit, void *context, struct error *error)
{
    struct dirent **entries;
    int count = scandir(path, &entries, is_json_file, alphasort);
    if (count < 0)
        return load_file(path, visit, context, error);

    struct reader reader;
    int result = reader_open(&reader, visit, context, error);
    for (int i = 0; i < count; i++) {
        if (!result)
            result = read_agent_file(&reader, path, entries[i]->d_name, error);
        free(entries[i]);
    }
    free(entries);
    return reader_close(&reader, result, error) ? error_wrap(error, "%s", path) : 0;
}
