#include "router/upstream/kinds.h"

#include <stdio.h>

#define BIT(api) (1u << (api))
#define GENERATING (BIT(API_CHAT) | BIT(API_COMPLETIONS))

static const struct {
    const char *owner, *version_paths[3];
} kinds[] = {
    [UPSTREAM_OTHER] = {"", {NULL}},
    [UPSTREAM_WARMPATH] = {"warmpath", {NULL}},
    [UPSTREAM_VLLM] = {"vllm", {"/version"}},
    [UPSTREAM_SGLANG] = {"sglang", {"/server_info", "/get_server_info"}},
};

/* The oldest release that was read for each, which may not be the first to have had it. */
static const struct {
    const char *since;
    enum upstream_kind kind;
    unsigned apis;
} salted[] = {
    {"", UPSTREAM_WARMPATH, GENERATING},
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

const char *const *upstream_version_paths(enum upstream_kind kind)
{
    return kinds[kind].version_paths;
}

unsigned upstream_salted_apis(enum upstream_kind kind, struct str version)
{
    char text[32];
    snprintf(text, sizeof text, "%.*s", STR_FMT(version));
    text[strspn(text, "0123456789.")] = '\0';
    unsigned apis = 0;
    for (size_t i = 0; i < COUNT(salted); i++)
        if (salted[i].kind == kind && strverscmp(text, salted[i].since) >= 0)
            apis |= salted[i].apis;
    return apis;
}
