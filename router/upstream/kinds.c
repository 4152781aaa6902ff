#include "router/upstream/kinds.h"

#include <stdio.h>

#include "common/printable.h"

#define BIT(api) (1u << (api))
#define GENERATING (BIT(API_CHAT) | BIT(API_COMPLETIONS))

static const struct {
    const char *owner, *name, *facts_paths[3];
    const char *takes_rank_since; /* the release before it was read too, and does not */
} kinds[] = {
    [UPSTREAM_OTHER] = {.owner = ""},
    [UPSTREAM_WARMPATH] = {.owner = "warmpath", .name = "Warmpath"},
    [UPSTREAM_VLLM] = {"vllm", "vLLM", {"/version"}, "0.11.1"},
    [UPSTREAM_SGLANG] = {"sglang", "SGLang", {"/server_info", "/get_server_info"}, "0.5.10"},
    [UPSTREAM_LLAMA_CPP] = {.owner = "llamacpp", .name = "llama.cpp", .facts_paths = {"/props"}},
};

/* The oldest release that was read for each, which may not be the first to have had it. */
static const struct {
    const char *since;
    enum upstream_kind kind;
    unsigned apis;
} salted[] = {
    {"", UPSTREAM_WARMPATH, GENERATING | BIT(API_MESSAGES)},
    {"0.11.0", UPSTREAM_VLLM, GENERATING | BIT(API_RESPONSES)},
    {"0.36.0", UPSTREAM_VLLM, BIT(API_MESSAGES) | BIT(API_EMBEDDINGS)},
    {"0.5.5", UPSTREAM_SGLANG, GENERATING | BIT(API_RESPONSES)},
    {"1.0.1", UPSTREAM_SGLANG, BIT(API_MESSAGES)},
};

enum upstream_kind upstream_kind_of(struct str owner)
{
    for (enum upstream_kind kind = UPSTREAM_WARMPATH; kind < COUNT(kinds); kind++)
        if (str_is(owner, kinds[kind].owner))
            return kind;
    return UPSTREAM_OTHER;
}

const char *upstream_kind_name(enum upstream_kind kind)
{
    return kinds[kind].name;
}

const char *const *upstream_facts_paths(enum upstream_kind kind)
{
    return kinds[kind].facts_paths;
}

static enum feature feature_of(const struct jvalue *flag, enum jvalue_type when_on)
{
    return !flag ? FEATURE_UNKNOWN : flag->type == when_on ? FEATURE_ON : FEATURE_OFF;
}

/* Each of llama.cpp's slots keeps its last prompt. Where they share one buffer this is too much,
 * but it does not say so, nor how many more prompts its host memory keeps. */
static int64_t slots_capacity(const struct jvalue *page)
{
    const struct jvalue *slot = jvalue_get(page, "default_generation_settings");
    double tokens = jvalue_number(jvalue_get(page, "total_slots"), 0) *
                    jvalue_number(jvalue_get(slot, "n_ctx"), 0);
    return tokens >= 1 && tokens < 0x1p40 ? (int64_t)tokens : 0;
}

struct engine_facts upstream_read_facts(const struct jvalue *page)
{
    /* SGLang asks the scheduler of each rank for one, whichever flags made the ranks. */
    const struct jvalue *states = jvalue_get(page, "internal_states");
    const struct jvalue *version = jvalue_get(page, "version");
    struct engine_facts facts = {
        .ranks = jvalue_is(states, JVALUE_ARRAY) ? states->count : 0,
        .slots =
            (uint32_t)MIN(MAX(jvalue_number(jvalue_get(page, "total_slots"), 0), 0), UINT32_MAX),
        .kv_capacity_tokens = slots_capacity(page),
        .prefix_caching = feature_of(jvalue_get(page, "disable_radix_cache"), JVALUE_FALSE),
        .reports_cached_tokens = feature_of(jvalue_get(page, "enable_cache_report"), JVALUE_TRUE),
    };
    printable_copy(facts.version, sizeof facts.version,
                   jvalue_text(version ? version : jvalue_get(page, "build_info")));
    return facts;
}

static bool is_at_least(const char *version, const char *release)
{
    char numbers[32];
    snprintf(numbers, sizeof numbers, "%.*s", (int)strspn(version, "0123456789."), version);
    return strverscmp(numbers, release) >= 0;
}

unsigned upstream_salted_apis(enum upstream_kind kind, const char *version)
{
    unsigned apis = 0;
    for (size_t i = 0; i < COUNT(salted); i++)
        if (salted[i].kind == kind && is_at_least(version, salted[i].since))
            apis |= salted[i].apis;
    return apis;
}

bool upstream_omits_zero(enum upstream_kind kind, const char *version)
{
    return kind == UPSTREAM_SGLANG || (kind == UPSTREAM_VLLM && !is_at_least(version, "0.36.0"));
}

bool upstream_takes_rank(enum upstream_kind kind, const char *version)
{
    return kinds[kind].takes_rank_since && is_at_least(version, kinds[kind].takes_rank_since);
}
