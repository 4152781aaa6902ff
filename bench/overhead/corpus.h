/* Request bodies like those of chats and agents, for each API: a shared system prompt and tools,
 * then turns of uneven length with tool calls, code, escapes and text that is not ASCII. No I/O. */
#pragma once

#include "common/buf.h"

enum corpus_api { CORPUS_CHAT, CORPUS_COMPLETIONS, CORPUS_MESSAGES, CORPUS_RESPONSES, CORPUS_APIS };

/* Ending in null. */
extern const char *const corpus_api_names[];
extern const char *const corpus_api_paths[CORPUS_APIS];

#define CORPUS_MODEL "stub"

struct corpus_shape {
    enum corpus_api api;
    size_t bytes, messages; /* both roughly */
};

struct corpus_body {
    struct buf text;
    size_t opening_at, ending_at; /* where corpus_vary() writes */
    uint64_t uses;
};

void corpus_write(struct corpus_body *body, const struct corpus_shape *shape, uint64_t seed);

/* Gives it a last turn that no cache has seen, and every fourth time a new first one too, so that
 * a router's index is written as well as read. `stamp` must never repeat. */
void corpus_vary(struct corpus_body *body, uint64_t stamp);
