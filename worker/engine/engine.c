/* The scheduler. A request is admitted as soon as the pool has room for its prompt, although its
 * turn to compute may be far off: its prefix is then safe from eviction, and loads from the host
 * tier while others compute. A step gives a token to every decode, and the rest of its budget to
 * prefills in order of arrival. */
#include "worker/engine/engine.h"

#include <stdlib.h>

#include "worker/engine/sequence.h"

enum { COPY_POLL_US = 250 };

const char *const engine_eviction_names[] = {"reuse", "lru", nullptr};

struct engine {
    struct backend *backend;
    struct cache cache;
    struct reuse *reuse; /* null for LRU */

    /* Both in order of arrival, and every admitted one came before every waiting one. */
    struct list waiting, admitted;
    size_t waiting_count, waiting_max;
    uint32_t admitted_count, started_count;
    /* The first waiting one did not fit, and nothing has happened since that could change that. */
    bool blocked;

    /* The step being built, and each span's sequence. */
    struct backend_span *spans;
    struct sequence **batch;
    uint32_t span_count, tokens_left;
    struct engine_output *outputs;

    struct engine_stats totals;
    size_t eos_count;
    int32_t eos_tokens[];
};

static struct sequence *sequence_of(struct list *link)
{
    return CONTAINER_OF(link, struct sequence, link);
}

struct engine *engine_new(struct backend *backend, const struct engine_config *config)
{
    const struct backend_limits *limits = &backend->limits;
    struct engine *engine = calloc(1, sizeof(*engine) + config->eos_count * sizeof(int32_t));
    if (!engine)
        return nullptr;
    engine->backend = backend;
    list_init(&engine->waiting);
    list_init(&engine->admitted);
    engine->waiting_max = config->waiting_max;
    engine->eos_count = config->eos_count;
    for (size_t i = 0; i < config->eos_count; i++)
        engine->eos_tokens[i] = config->eos_tokens[i];

    engine->spans = calloc(limits->step_spans_max, sizeof(*engine->spans));
    engine->batch = calloc(limits->step_spans_max, sizeof(*engine->batch));
    engine->outputs = calloc(limits->step_spans_max, sizeof(*engine->outputs));
    bool learns = config->eviction == ENGINE_EVICT_REUSE;
    if (learns)
        engine->reuse =
            reuse_new(((uint64_t)limits->pool_pages + limits->host_pages) * PAGE_TOKENS);
    if (!engine->spans || !engine->batch || !engine->outputs || (learns && !engine->reuse) ||
        cache_init(&engine->cache, backend, engine->reuse, config)) {
        engine_free(engine);
        return nullptr;
    }
    return engine;
}

void engine_free(struct engine *engine)
{
    if (!engine)
        return;
    LIST_EACH (link, &engine->waiting)
        free(sequence_of(link));
    LIST_EACH (link, &engine->admitted)
        free(sequence_of(link));
    cache_destroy(&engine->cache);
    reuse_free(engine->reuse);
    free(engine->outputs);
    free(engine->batch);
    free(engine->spans);
    free(engine);
}

uint32_t engine_tokens_max(const struct engine *engine)
{
    const struct backend_limits *limits = &engine->backend->limits;
    return MIN(limits->context_tokens, (uint64_t)limits->pool_pages * PAGE_TOKENS);
}

uint32_t engine_retained_tokens_max(const struct engine *engine)
{
    return engine->cache.retention.account_pages_max * PAGE_TOKENS;
}

bool engine_busy(const struct engine *engine)
{
    return engine->waiting_count || engine->admitted_count;
}

/* ---- A request's arrival and end ---- */

static int check_tokens(const int32_t *tokens, uint32_t count, uint32_t vocab_size,
                        struct error *error)
{
    for (uint32_t i = 0; i < count; i++)
        if ((uint32_t)tokens[i] >= vocab_size)
            return error_set(error, "token %d is outside the vocabulary of %u", tokens[i],
                             vocab_size);
    return 0;
}

static int check_request(const struct engine *engine, const struct engine_request *request,
                         struct error *error)
{
    uint32_t vocab_size = engine->backend->vocab_size;
    if (!request->prompt_tokens)
        return error_set(error, "the prompt is empty");
    if (request->prompt_tokens >= engine_tokens_max(engine))
        return error_set(error, "the prompt has %u tokens, and with its answer must fit in %u",
                         request->prompt_tokens, engine_tokens_max(engine));
    if (!request->output_tokens_max)
        return error_set(error, "the answer must be allowed at least one token");
    if (request->forced_output &&
        check_tokens(request->forced_output, request->output_tokens_max, vocab_size, error))
        return -1;
    return check_tokens(request->prompt, request->prompt_tokens, vocab_size, error);
}

static size_t not_started(const struct engine *engine)
{
    return engine->waiting_count + engine->admitted_count - engine->started_count;
}

enum engine_admission engine_submit(struct engine *engine, struct engine_request *request,
                                    struct error *error)
{
    if (check_request(engine, request, error))
        return ENGINE_INVALID;
    if (not_started(engine) >= engine->waiting_max) {
        error_set(error, "%zu requests are waiting already", not_started(engine));
        return ENGINE_FULL;
    }
    uint32_t room = engine_tokens_max(engine) - request->prompt_tokens;
    uint32_t length_max = request->prompt_tokens + MIN(request->output_tokens_max, room);
    struct sequence *seq = sequence_new(request, length_max, engine->cache.marks != nullptr);
    if (!seq) {
        error_set(error, "out of memory for a request of up to %u tokens", length_max);
        return ENGINE_FULL;
    }
    request->sequence = seq;
    request->cached_tokens = request->host_tokens = request->output_tokens = 0;
    list_append(&engine->waiting, &seq->link);
    engine->waiting_count++;
    return ENGINE_ACCEPTED;
}

/* Takes it out of whichever queue it is in, and frees its pages. */
static void withdraw(struct engine *engine, struct sequence *seq)
{
    list_remove(&seq->link);
    engine->blocked = false;
    if (!seq->admitted) {
        engine->waiting_count--;
        return;
    }
    engine->admitted_count--;
    engine->started_count -= seq->started;
    sequence_release(seq, &engine->cache);
}

static void finish(struct engine *engine, struct sequence *seq)
{
    if (engine->reuse && seq->admitted)
        reuse_leave(engine->reuse, &seq->visit, seq->tokens, seq->computed,
                    engine->cache.slots.now_us);
    withdraw(engine, seq);
    seq->request->sequence = nullptr;
    free(seq);
}

void engine_cancel(struct engine *engine, struct engine_request *request, int64_t now_us)
{
    if (!request->sequence)
        return;
    cache_poll(&engine->cache, now_us);
    finish(engine, request->sequence);
}

/* ---- Building a step ---- */

static void admit_waiting(struct engine *engine)
{
    if (!engine->waiting_count || engine->blocked)
        return;
    /* Each admitted one is owed slots for the tokens that it has, and one more to decode into. */
    uint32_t owed = 0;
    LIST_EACH (link, &engine->admitted)
        owed += sequence_slots_lacking(sequence_of(link)) + 1;

    LIST_EACH (link, &engine->waiting) {
        struct sequence *seq = sequence_of(link);
        uint32_t available = cache_available(&engine->cache);
        engine->blocked = engine->admitted_count == engine->backend->limits.step_spans_max ||
                          available <= owed ||
                          !sequence_admit(seq, &engine->cache, available - owed);
        if (engine->blocked)
            return;
        if (engine->reuse && !seq->visit.prompt_tokens)
            reuse_arrive(engine->reuse, &seq->visit, seq->request->scope, seq->tokens,
                         seq->prompt_tokens, engine->cache.slots.now_us);
        owed += sequence_slots_lacking(seq) + 1;
        list_remove(link);
        list_append(&engine->admitted, link);
        engine->waiting_count--;
        engine->admitted_count++;
    }
}

static void preempt_youngest(struct engine *engine)
{
    struct sequence *seq = sequence_of(engine->admitted.prev);
    engine->totals.preemptions++;
    withdraw(engine, seq);
    list_append(engine->waiting.next, &seq->link);
    engine->waiting_count++;
}

/* Preempts younger ones until a slot can be had for the next token. The oldest therefore always
 * gets on; the youngest waits. No younger one may be in the step. */
static void make_way_for(struct engine *engine, const struct sequence *seq)
{
    while (seq->computed == seq->held * PAGE_TOKENS && !cache_available(&engine->cache) &&
           engine->admitted.prev != &seq->link)
        preempt_youngest(engine);
}

static bool is_loading(const struct engine *engine, const struct sequence *seq)
{
    return seq->last_copy > engine->cache.slots.copies_done;
}

static bool is_decoding(const struct sequence *seq)
{
    return seq->started && seq->computed + 1 == seq->length;
}

static void add_span(struct engine *engine, struct sequence *seq, uint32_t count)
{
    bool samples = seq->computed + count == seq->length;
    if (samples && seq->sampling.temperature > 0)
        seq->sampling.draw = sequence_draw(seq->request->seed, seq->request->output_tokens);
    engine->batch[engine->span_count] = seq;
    engine->spans[engine->span_count++] = (struct backend_span){
        .tokens = seq->tokens + seq->computed,
        .count = count,
        .cached = seq->computed,
        .pages = seq->slots,
        .sampling = samples ? &seq->sampling : nullptr,
    };
    engine->tokens_left -= count;
}

/* These two walk by hand, since preemption may remove the next link. */
static void add_decodes(struct engine *engine)
{
    for (struct list *link = engine->admitted.next;
         link != &engine->admitted && engine->tokens_left; link = link->next) {
        struct sequence *seq = sequence_of(link);
        if (!is_decoding(seq) || is_loading(engine, seq))
            continue;
        if (seq->computed == seq->held * PAGE_TOKENS) {
            make_way_for(engine, seq);
            if (!sequence_grow(seq, &engine->cache, 1, 0))
                continue;
        }
        add_span(engine, seq, 1);
    }
}

/* Waiting a step for an older one that has the same prefix computes that prefix only once. */
static bool has_leader(struct engine *engine, const struct sequence *seq)
{
    for (struct list *link = seq->link.prev; link != &engine->admitted; link = link->prev)
        if (sequence_follows(seq, sequence_of(link)))
            return true;
    return false;
}

static void add_prefills(struct engine *engine)
{
    uint32_t decodes = engine->span_count;
    if (decodes == engine->admitted_count)
        return;
    for (struct list *link = engine->admitted.next;
         link != &engine->admitted && engine->tokens_left; link = link->next) {
        struct sequence *seq = sequence_of(link);
        if (is_decoding(seq) || is_loading(engine, seq))
            continue;
        sequence_catch_up(seq, &engine->cache);
        if (is_loading(engine, seq) || has_leader(engine, seq))
            continue;
        if (!engine->span_count)
            make_way_for(engine, seq);
        uint32_t wanted = MIN(seq->length - seq->computed, engine->tokens_left);
        uint32_t count = sequence_grow(seq, &engine->cache, wanted, decodes);
        if (!count)
            continue;
        engine->started_count += !seq->started;
        engine->blocked = false; /* what it computes may be the blocked one's prefix */
        seq->started = true;
        seq->first_computed = MIN(seq->first_computed, seq->computed);
        add_span(engine, seq, count);
    }
}

/* ---- A step's results ---- */

static void count_prompt(struct engine *engine, const struct sequence *seq)
{
    struct engine_request *request = seq->request;
    request->cached_tokens = seq->first_computed;
    request->host_tokens = MIN(seq->loaded_pages * PAGE_TOKENS, request->cached_tokens);
    engine->totals.query_tokens += seq->prompt_tokens;
    engine->totals.hit_tokens += request->cached_tokens;
    engine->totals.host_hit_tokens += request->host_tokens;
}

static enum engine_finish finish_after(const struct engine *engine, const struct sequence *seq,
                                       int32_t token)
{
    for (size_t i = 0; i < engine->eos_count; i++)
        if (token == engine->eos_tokens[i] && !seq->request->ignore_eos)
            return ENGINE_FINISH_EOS;
    return seq->length == seq->length_max ? ENGINE_FINISH_LENGTH : ENGINE_UNFINISHED;
}

static struct engine_output append_token(struct engine *engine, struct sequence *seq, int32_t token)
{
    struct engine_request *request = seq->request;
    if (!request->output_tokens)
        count_prompt(engine, seq);
    if (seq->forced_output)
        token = seq->forced_output[request->output_tokens];
    request->output_tokens++;
    seq->tokens[seq->length++] = token;
    struct engine_output output = {request, token, finish_after(engine, seq, token)};
    if (output.finish != ENGINE_UNFINISHED)
        finish(engine, seq);
    return output;
}

static size_t collect_outputs(struct engine *engine)
{
    size_t count = 0;
    for (uint32_t i = 0; i < engine->span_count; i++) {
        struct sequence *seq = engine->batch[i];
        seq->computed += engine->spans[i].count;
        if (seq->computed / PAGE_TOKENS > seq->published)
            sequence_publish(seq, &engine->cache);
        if (engine->spans[i].sampling)
            engine->outputs[count++] = append_token(engine, seq, engine->spans[i].sampled);
    }
    return count;
}

int engine_step(struct engine *engine, int64_t now_us, struct engine_step *step,
                struct error *error)
{
    struct backend *backend = engine->backend;
    *step = (struct engine_step){.end_us = now_us + COPY_POLL_US, .outputs = engine->outputs};
    cache_poll(&engine->cache, now_us);
    engine->span_count = 0;
    engine->tokens_left = backend->limits.step_tokens_max;
    admit_waiting(engine);
    add_decodes(engine);
    add_prefills(engine);
    if (slots_flush(&engine->cache.slots, error))
        return -1;
    if (!engine->span_count)
        return 0;

    int64_t elapsed_us;
    if (backend->step(backend, engine->spans, engine->span_count, &elapsed_us, error))
        return -1;
    step->end_us = now_us + elapsed_us;
    step->output_count = collect_outputs(engine);
    engine->totals.steps++;
    engine->totals.computed_tokens += backend->limits.step_tokens_max - engine->tokens_left;
    engine->totals.output_tokens += step->output_count;
    return 0;
}

/* ---- Figures ---- */

void engine_stats(const struct engine *engine, struct engine_stats *stats)
{
    const struct backend_limits *limits = &engine->backend->limits;
    const struct slots *slots = &engine->cache.slots;
    *stats = engine->totals;
    stats->waiting = not_started(engine);
    stats->running = engine->started_count;
    stats->kv_usage = (double)engine->cache.pinned / limits->pool_pages;
    stats->device_capacity_tokens = (uint64_t)limits->pool_pages * PAGE_TOKENS;
    stats->host_capacity_tokens = (uint64_t)limits->host_pages * PAGE_TOKENS;
    stats->device_used_tokens = (uint64_t)(limits->pool_pages - slots->device_free) * PAGE_TOKENS;
    stats->host_used_tokens = (uint64_t)(limits->host_pages - slots->host_free) * PAGE_TOKENS;
    stats->retained_tokens = (uint64_t)engine->cache.retention.pages * PAGE_TOKENS;
}

void engine_marks_each(const struct engine *engine, engine_mark_fn *visit, void *context)
{
    if (engine->cache.marks)
        marks_each(engine->cache.marks, visit, context);
}
