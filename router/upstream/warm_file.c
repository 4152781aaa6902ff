#include "router/upstream/warm_file.h"

#include <stdlib.h>

#include "proto/body_log.h"
#include "router/front/splice.h"

enum { QUOTED_BYTES_MAX = 60 };

struct reader {
    struct jreader *json;
    struct buf prefixes;
};

static bool is_about_output(struct str name)
{
    static const char *const names[] = {
        "stream",
        "stream_options",
        "n",
        "best_of",
        "min_tokens",
        "store",
        "background",
        "max_completion_tokens",
        "max_output_tokens",
        "max_tokens",
    };
    for (size_t i = 0; i < COUNT(names); i++)
        if (str_is(name, names[i]))
            return true;
    return false;
}

static int add_prefix(void *context, const struct logged_body *logged, struct error *error)
{
    struct reader *reader = context;
    if (!api_prefills(logged->api) || logged->api == API_EMBEDDINGS)
        return error_set(error, "only chat, completions, messages and responses can be warmed");
    if (jvalue_get(logged->record, "tenant") && !logged->tenant.len)
        return error_set(error, "\"tenant\" is empty");
    if (logged->tenant.len && logged->record == logged->body)
        return error_set(error, "name a tenant beside the body: {\"tenant\": ..., \"body\": ...}");

    struct warm_prefix prefix = {.line = logged->line, .api = logged->api};
    buf_put(&prefix.model, jvalue_text(jvalue_get(logged->body, "model")));
    buf_put(&prefix.tenant, logged->tenant);
    buf_put(&prefix.body, logged->text);
    const struct jvalue *body = jreader_borrow(reader->json, &prefix.body, error);
    if (body) {
        splice_drop_members(&prefix.body, body, is_about_output);
        splice_reopen(&prefix.body);
        /* OpenAI's Responses API refuses a limit under 16. */
        buf_put(&prefix.body, logged->api == API_RESPONSES
                                  ? STR("\"max_output_tokens\":16,\"store\":false}")
                                  : STR("\"max_tokens\":1}"));
    }
    if (body && !prefix.body.failed && !prefix.model.failed && !prefix.tenant.failed) {
        buf_append(&reader->prefixes, &prefix, sizeof prefix);
        if (!reader->prefixes.failed)
            return 0;
    }
    buf_free(&prefix.body);
    buf_free(&prefix.model);
    buf_free(&prefix.tenant);
    return error_set(error, "out of memory");
}

struct warm_file *warm_file_parse(struct str text, struct error *error)
{
    struct warm_file *file = malloc(sizeof *file);
    struct reader reader = {.json = jreader_new()};
    int result = file && reader.json ? body_log_parse(text, add_prefix, &reader, error)
                                     : error_set(error, "out of memory");
    jreader_free(reader.json);
    if (file)
        *file = (struct warm_file){1, (struct warm_prefix *)reader.prefixes.data,
                                   reader.prefixes.len / sizeof *file->prefixes};
    if (!result)
        return file;
    warm_file_release(file);
    return nullptr;
}

struct warm_file *warm_file_load(const char *path, struct error *error)
{
    struct buf text = {};
    struct warm_file *file = nullptr;
    if (!buf_read_file(&text, path, error) && !(file = warm_file_parse(buf_str(&text), error)))
        error_wrap(error, "%s", path);
    buf_free(&text);
    return file;
}

struct warm_file *warm_file_hold(struct warm_file *file)
{
    file->holders++;
    return file;
}

void warm_file_release(struct warm_file *file)
{
    if (!file || --file->holders)
        return;
    for (size_t i = 0; i < file->count; i++) {
        buf_free(&file->prefixes[i].body);
        buf_free(&file->prefixes[i].model);
        buf_free(&file->prefixes[i].tenant);
    }
    free(file->prefixes);
    free(file);
}

/* ---- Tenants ---- */

static int compare_tenants(const void *left, const void *right)
{
    const struct api_key *const *a = left, *const *b = right;
    return str_compare((*a)->tenant, (*b)->tenant);
}

static const struct api_key *find_caller(const struct warm_walk *walk, struct str tenant)
{
    const struct api_key *wanted = &(struct api_key){.tenant = tenant};
    const struct api_key **found =
        bsearch(&wanted, walk->callers, walk->caller_count, sizeof *found, compare_tenants);
    return found ? *found : nullptr;
}

int warm_walk_begin(struct warm_walk *walk, const struct warm_file *file,
                    const struct credentials *credentials)
{
    *walk = (struct warm_walk){.file = file};
    if (!credentials)
        return 0;
    const struct api_key **callers = walk->callers =
        calloc(credentials->key_count, sizeof *callers);
    if (!callers)
        return -1;
    for (size_t i = 0; i < credentials->key_count; i++)
        callers[i] = &credentials->keys[i];
    qsort(callers, credentials->key_count, sizeof *callers, compare_tenants);
    for (size_t i = 0; i < credentials->key_count; i++)
        if (!i || compare_tenants(&callers[i], &callers[walk->caller_count - 1]))
            callers[walk->caller_count++] = callers[i];
    return 0;
}

bool warm_walk_next(struct warm_walk *walk)
{
    while (walk->next_prefix < walk->file->count) {
        const struct warm_prefix *prefix = walk->prefix = &walk->file->prefixes[walk->next_prefix];
        if (walk->callers && !prefix->tenant.len) {
            walk->caller = walk->callers[walk->next_caller];
            walk->next_caller = (walk->next_caller + 1) % walk->caller_count;
            walk->next_prefix += !walk->next_caller;
            return true;
        }
        walk->next_prefix++;
        if (!walk->callers || (walk->caller = find_caller(walk, buf_str(&prefix->tenant))))
            return true;
    }
    return false;
}

void warm_walk_end(struct warm_walk *walk)
{
    free(walk->callers);
    *walk = (struct warm_walk){};
}

int warm_file_check_tenants(const struct warm_file *file, const struct credentials *credentials,
                            struct error *error)
{
    struct warm_walk walk;
    int result = warm_walk_begin(&walk, file, credentials) ? error_set(error, "out of memory") : 0;
    for (size_t i = 0; walk.callers && i < file->count && !result; i++) {
        struct str tenant = buf_str(&file->prefixes[i].tenant);
        if (tenant.len && !find_caller(&walk, tenant))
            result = error_set(error, "line %zu: --api-keys has no tenant '%.*s'",
                               file->prefixes[i].line, STR_FMT(str_clip(tenant, QUOTED_BYTES_MAX)));
    }
    warm_walk_end(&walk);
    return result;
}
