#include "worker/serve/dialect.h"

#include "worker/serve/anthropic.h"
#include "worker/serve/openai.h"

int dialect_read(struct intake *intake, enum api api, const struct buf *body,
                 struct request *request, struct refusal *refusal)
{
    return (api_is_anthropic(api) ? anthropic_read : openai_read)(intake, api, body, request,
                                                                  refusal);
}

void dialect_write_count(struct buf *out, enum api api, const struct served *served,
                         const struct request *request)
{
    if (api_is_anthropic(api))
        anthropic_write_count(out, request);
    else
        openai_write_tokens(out, served, request);
}

void dialect_write_answer(struct buf *out, enum api api, struct answer *answer)
{
    bool streams = answer->request->streams;
    if (api_is_anthropic(api))
        (streams ? anthropic_write_events : anthropic_write_answer)(out, answer);
    else
        (streams ? openai_write_events : openai_write_answer)(out, api, answer);
}
