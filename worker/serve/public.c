#include "worker/serve/public.h"

#include <inttypes.h>

#include "common/log.h"
#include "worker/serve/dialect.h"

/* Messages that are only text read the same in both forms. */
static enum api counting_api(const struct jvalue *body)
{
    bool is_messages = jvalue_get(body, "system") ||
                       jvalue_get(jvalue_first(jvalue_get(body, "tools")), "input_schema");
    return is_messages ? API_MESSAGES_COUNT : API_TOKENIZE;
}

static int tokenize(struct intake *intake, const struct buf *text, struct request *request,
                    struct error *error)
{
    const struct jvalue *body = jreader_borrow(intake->reader, text, error);
    struct refusal refusal;
    if (!body)
        return -1;
    intake->reads_prefix = true;
    if (dialect_read(intake, counting_api(body), text, request, &refusal))
        return error_set(error, "%s", refusal.error.message);
    if (request_token_count(request) < PAGE_TOKENS)
        return error_set(error,
                         "its prompt has %" PRIu32 " tokens, but only whole pages of %d are "
                         "shared",
                         request_token_count(request), PAGE_TOKENS);
    return 0;
}

static int add(struct public_prefixes *prefixes, const struct request *request, struct error *error)
{
    buf_put(&prefixes->tokens, buf_str(&request->tokens));
    uint32_t end = (uint32_t)(prefixes->tokens.len / sizeof(int32_t));
    buf_append(&prefixes->ends, &end, sizeof end);
    return prefixes->tokens.failed || prefixes->ends.failed ? error_set(error, "out of memory") : 0;
}

int public_load(struct public_prefixes *prefixes, const char *path, const struct served *served,
                struct error *error)
{
    struct buf text = {};
    struct request request = {};
    struct intake intake;
    int result = intake_init(&intake, served) ? error_set(error, "out of memory")
                                              : buf_read_file(&text, path, error);
    if (!result && (tokenize(&intake, &text, &request, error) || add(prefixes, &request, error)))
        result = error_wrap(error, "%s", path);
    if (!result)
        log_info("all tenants share the first %" PRIu32 " tokens of %s",
                 request_token_count(&request) / PAGE_TOKENS * PAGE_TOKENS, path);
    intake_free(&intake);
    request_free(&request);
    buf_free(&text);
    return result;
}

void public_free(struct public_prefixes *prefixes)
{
    buf_free(&prefixes->tokens);
    buf_free(&prefixes->ends);
}

uint32_t public_match(const struct public_prefixes *prefixes, const int32_t *prompt, uint32_t count)
{
    const int32_t *tokens = (const int32_t *)prefixes->tokens.data;
    const uint32_t *ends = (const uint32_t *)prefixes->ends.data;
    uint32_t longest = 0, start = 0;
    for (size_t i = 0; i < prefixes->ends.len / sizeof *ends; start = ends[i++]) {
        uint32_t equal = 0, limit = MIN(ends[i] - start, count);
        while (equal < limit && tokens[start + equal] == prompt[equal])
            equal++;
        longest = MAX(longest, equal);
    }
    return longest;
}
