/* The answers to a request, as they grow from tokens. No I/O.
 *
 *   token --> characters --> stop strings --> reasoning, content and tool calls
 *
 * Parts gather in a choice until an API's writer takes them, so a slow reader gets fewer and larger
 * events, and never costs more memory than the answer itself. */
#pragma once

#include "worker/serve/request.h"
#include "worker/serve/served.h"
#include "worker/text/decoder.h"

enum choice_finish { CHOICE_UNFINISHED, CHOICE_STOPPED, CHOICE_LENGTH, CHOICE_CALLED_TOOLS };

struct tool_call {
    struct buf name, arguments;
};

struct choice {
    struct buf content, reasoning;
    struct tool_call *calls;
    size_t call_count;
    enum choice_finish finish;
    struct str stop; /* the stop string that ended it, if one did */
    uint32_t output_tokens, cached_tokens;

    /* The writer's: how much of a stream it has sent. */
    size_t calls_sent, blocks_sent;
    const struct buf *open_block; /* what the last block is of, until it is closed */
    bool opening_sent, finish_sent;

    const struct request *request;
    struct decoder decoder;
    struct buf held; /* might begin a stop string */
    struct reply_reader *reader;
    bool failed;
};

struct answer {
    const struct served *served;
    const struct request *request;
    uint64_t id;
    int64_t created_s;
    struct choice *choices; /* the samples of the first prompt, then those of the next */
    uint32_t choice_count, unfinished;
};

/* Borrows both until answer_free(), which is due after a failure too. */
int answer_init(struct answer *answer, const struct served *served, const struct request *request,
                uint64_t id, int64_t created_s);
/* Accepts a zeroed answer. */
void answer_free(struct answer *answer);

/* Adds a token to an unfinished choice, which this may finish before the engine does. After a
 * failure nothing more of the answer may be sent. */
int answer_push(struct answer *answer, struct choice *choice, int32_t token,
                enum engine_finish finish, struct refusal *refusal);

/* A prompt counts once, however many samples it has. */
struct usage {
    uint64_t prompt_tokens, cached_tokens, output_tokens;
    /* Of the prompt: computed and then retained; and the part of those kept an hour or more. */
    uint64_t written_tokens, written_1h_tokens;
};

struct usage answer_usage(const struct answer *answer);
