#include "tests/worker/engine/checker.h"

#include <stdlib.h>
#include <string.h>

#include "common/random.h"
#include "tests/support/unit.h"
#include "worker/engine/sequence.h"

static uint64_t mix(uint64_t state, uint64_t value)
{
    state ^= value;
    return random_next(&state);
}

/* The scope enters where the public pages end. */
static uint64_t next_kv(const struct engine_request *request, uint64_t kv, uint32_t position,
                        int32_t token)
{
    bool first_private = position == request->public_tokens / PAGE_TOKENS * PAGE_TOKENS;
    for (size_t i = 0; first_private && i < ENGINE_SCOPE_BYTES; i++)
        kv = mix(kv, request->scope[i]);
    return mix(kv, token);
}

static int32_t choose(uint64_t kv_sum, const struct sampling *sampling)
{
    uint64_t noise = sampling->temperature > 0 ? (uint64_t)(sampling->draw * 0x1p53) : 0;
    return (int32_t)(mix(kv_sum, noise) % CHECKER_VOCAB);
}

uint32_t checker_answer(const struct engine_request *request, uint32_t count, int32_t eos_token,
                        int32_t *answer)
{
    uint64_t kv = 0, kv_sum = 0;
    for (uint32_t i = 0; i < request->prompt_tokens; i++)
        kv_sum += kv = next_kv(request, kv, i, request->prompt[i]);
    for (uint32_t i = 0; i < count; i++) {
        struct sampling sampling = request->sampling;
        sampling.draw = sequence_draw(request->seed, i);
        answer[i] = choose(kv_sum, &sampling);
        if (answer[i] == eos_token && !request->ignore_eos)
            return i + 1;
        kv_sum += kv = next_kv(request, kv, request->prompt_tokens + i, answer[i]);
    }
    return count;
}

/* A span does not name its scope, so this looks inside the engine. */
static const struct engine_request *request_of(const struct checker *checker,
                                               const struct backend_span *span)
{
    for (size_t i = 0; i < checker->request_count; i++) {
        const struct engine_request *request = &checker->requests[i];
        if (request->sequence && request->sequence->slots == span->pages)
            return request;
    }
    CHECK(false, "a span of no live request");
}

enum { READ = 1, WRITTEN = 2 };

static void check_page_uses(struct checker *checker, const struct backend_span *spans, size_t count)
{
    const struct backend_limits *limits = &checker->backend.limits;
    uint8_t *uses = calloc(limits->pool_pages, 1);
    uint32_t tokens = 0;
    for (const struct backend_span *span = spans; span < spans + count; span++) {
        CHECK(span->count && span->cached + span->count <= limits->context_tokens, "a bad span");
        tokens += span->count;
        for (uint32_t i = 0; i < howmany(span->cached + span->count, PAGE_TOKENS); i++) {
            uint32_t page = span->pages[i];
            uint8_t use = i < span->cached / PAGE_TOKENS ? READ : WRITTEN;
            CHECK(page < limits->pool_pages, "page %u is outside the pool", page);
            CHECK(!uses[page] || (uses[page] | use) == READ, "page %u is shared and written", page);
            uses[page] = use;
        }
    }
    CHECK(count <= limits->step_spans_max && tokens <= limits->step_tokens_max, "too big a step");
    for (size_t i = checker->copies_done; i < checker->copy_count; i++) {
        const struct backend_copy *copy = &checker->copies[i];
        CHECK(!(uses[copy->page] & (copy->to_host ? WRITTEN : READ | WRITTEN)),
              "page %u is used while being copied", copy->page);
    }
    free(uses);
}

static int checker_step(struct backend *backend, struct backend_span *spans, size_t count,
                        int64_t *elapsed_us, struct error *error)
{
    struct checker *checker = CONTAINER_OF(backend, struct checker, backend);
    if (checker->fail_steps)
        return error_set(error, "the step failed");
    check_page_uses(checker, spans, count);
    for (struct backend_span *span = spans; span < spans + count; span++) {
        const struct engine_request *request = request_of(checker, span);
        uint64_t kv = 0, kv_sum = 0;
        for (uint32_t i = 0; i < span->cached + span->count; i++) {
            uint64_t *cell = &checker->device[span->pages[i / PAGE_TOKENS]][i % PAGE_TOKENS];
            uint64_t wanted = next_kv(request, kv, i, (span->tokens - span->cached)[i]);
            if (i >= span->cached)
                *cell = wanted;
            CHECK(*cell == wanted, "a page of another scope or prompt");
            kv_sum += kv = *cell;
        }
        if (span->sampling)
            span->sampled = choose(kv_sum, span->sampling);
    }
    *elapsed_us = CHECKER_STEP_US;
    return 0;
}

static int checker_copy(struct backend *backend, const struct backend_copy *copies, size_t count,
                        int64_t, struct error *error)
{
    struct checker *checker = CONTAINER_OF(backend, struct checker, backend);
    if (checker->fail_copies)
        return error_set(error, "the copy failed");
    struct backend_copy *grown =
        reallocarray(checker->copies, checker->copy_count + count, sizeof(*copies));
    CHECK(grown, "out of memory");
    checker->copies = grown;
    for (const struct backend_copy *copy = copies; copy < copies + count; copy++) {
        CHECK(copy->page < backend->limits.pool_pages &&
                  copy->host_page < backend->limits.host_pages,
              "a copy outside the tiers");
        checker->copies[checker->copy_count++] = *copy;
        checker->saves += copy->to_host;
        checker->loads += !copy->to_host;
    }
    return 0;
}

static uint64_t checker_copies_done(struct backend *backend, int64_t)
{
    struct checker *checker = CONTAINER_OF(backend, struct checker, backend);
    uint64_t count = random_below(&checker->random, (uint64_t)checker->copies_a_poll_max + 1);
    while (count-- && checker->copies_done < checker->copy_count) {
        const struct backend_copy *copy = &checker->copies[checker->copies_done++];
        uint64_t *device = checker->device[copy->page], *host = checker->host[copy->host_page];
        memcpy(copy->to_host ? host : device, copy->to_host ? device : host,
               sizeof(*checker->host));
    }
    return checker->copies_done;
}

static void checker_free(struct backend *backend)
{
    struct checker *checker = CONTAINER_OF(backend, struct checker, backend);
    free(checker->device);
    free(checker->host);
    free(checker->copies);
    free(checker);
}

struct checker *checker_new(const struct backend_limits *limits, uint64_t seed,
                            const struct engine_request *requests, size_t request_count)
{
    struct checker *checker = malloc(sizeof(*checker));
    CHECK(checker, "out of memory");
    *checker = (struct checker){
        .backend = {"checker", *limits, CHECKER_VOCAB, checker_step, checker_copy,
                    checker_copies_done, checker_free},
        .random = seed,
        .requests = requests,
        .request_count = request_count,
        .copies_a_poll_max = 8,
        .device = calloc(limits->pool_pages, sizeof(*checker->device)),
        .host = calloc(limits->host_pages + 1, sizeof(*checker->host)),
    };
    return checker;
}
