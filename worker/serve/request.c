#include "worker/serve/request.h"

#include <openssl/sha.h>
#include <stdarg.h>
#include <stdlib.h>

static_assert(ENGINE_SCOPE_BYTES == SHA256_DIGEST_LENGTH, "a scope is a SHA-256 digest");

void request_free(struct request *request)
{
    buf_free(&request->tokens);
    buf_free(&request->marks);
    buf_free(&request->forced_call);
    free(request->strict_tools);
    stop_set_free(&request->stops);
}

int request_set_salt(struct request *request, struct str salt)
{
    return SHA256((const unsigned char *)salt.data, salt.len, request->scope) ? 0 : -1;
}

struct engine_retention request_retention(const struct request *request, uint32_t prompt)
{
    struct engine_retention retention = request->retention;
    for (size_t i = 0; i < ENGINE_LIFETIMES; i++) {
        uint32_t tokens = MIN(retention.tokens[i], request->retainable_tokens[prompt]);
        retention.tokens[i] = tokens - tokens % PAGE_TOKENS;
    }
    return retention;
}

int refuse_as(struct refusal *refusal, int status, const char *code, const char *format, ...)
{
    refusal->status = status;
    refusal->code = code;
    va_list args;
    va_start(args, format);
    error_vset(&refusal->error, format, args);
    va_end(args);
    return -1;
}
