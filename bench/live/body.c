#include "bench/live/body.h"

#include <stdlib.h>

#include "common/jwrite.h"
#include "common/random.h"

enum { WORD_BITS = 7, WORDS_PER_DRAW = 64 / WORD_BITS, FITTED_TOKENS_MIN = 16 };

/* The cost is measured on short prompts, so it is only an estimate of a long one's. */
constexpr double USABLE_CONTEXT_SHARE = 0.98;

const char *const body_api_names[] = {"chat", "completions", nullptr};

static const char words[] = " act add age ago aid aim air all and any are arm art ask bad bag"
                            " bar bed bee big bit box boy bus but buy can cap car cat cup cut"
                            " day did dog dry due ear eat egg end era eye fan far fat fee few"
                            " fit fix fly for fun gap gas get got had has hat her him his hit"
                            " hot how ice its job joy key kid lab law lay led leg let lie log"
                            " lot low man map may men met mix net new nor not now nut odd off"
                            " oil old one our out own pan pay pen per pet pot put ran raw red"
                            " row run sad sat saw say sea see set she sit six sky sun tax tea";
static_assert(sizeof words - 1 == (1 << WORD_BITS) * BODY_WORD_BYTES, "a word for each draw");

void body_put_words(struct buf *out, uint64_t seed, size_t count)
{
    char *at = buf_reserve(out, count * BODY_WORD_BYTES);
    if (!at)
        return;
    out->len += count * BODY_WORD_BYTES;
    uint64_t state = random_next(&seed), draw = 0;
    for (size_t i = 0; i < count; i++, draw >>= WORD_BITS, at += BODY_WORD_BYTES) {
        if (i % WORDS_PER_DRAW == 0)
            draw = random_next(&state);
        memcpy(at, words + draw % (1 << WORD_BITS) * BODY_WORD_BYTES, BODY_WORD_BYTES);
    }
}

static bool opens_message(const struct workload *workload, const struct passage *passage)
{
    return passage->parent == PASSAGE_ROOT ||
           workload->passages[passage->parent].role != passage->role;
}

static void put_passage(struct buf *out, const struct workload *workload,
                        const struct passage *passage, const struct body_style *style)
{
    static const char *const roles[] = {
        [PASSAGE_USER] = "user", [PASSAGE_SYSTEM] = "system", [PASSAGE_ASSISTANT] = "assistant"};
    bool opens = style->api == BODY_CHAT && opens_message(workload, passage);
    if (opens)
        buf_printf(out, "%s{\"role\":\"%s\",\"content\":\"", passage->parent ? "\"}," : "",
                   roles[passage->role]);
    /* Shrinking can empty a passage, and some endpoints refuse an empty message. */
    body_put_words(out, passage->seed ^ style->salt, MAX(passage->tokens, (uint32_t)opens));
}

void body_write(struct buf *out, const struct workload *workload, size_t request,
                const struct body_style *style)
{
    struct buf path = {};
    for (uint32_t at = workload->requests[request].passage; at; at = workload->passages[at].parent)
        buf_append(&path, &at, sizeof at);
    out->failed |= path.failed;

    buf_put(out, STR("{\"model\":"));
    jwrite_take(out, json_stringn(style->model.data, style->model.len));
    buf_put(out, style->api == BODY_CHAT ? STR(",\"messages\":[") : STR(",\"prompt\":\""));
    for (size_t i = path.len / sizeof(uint32_t); i--;)
        put_passage(out, workload, &workload->passages[((const uint32_t *)path.data)[i]], style);
    buf_printf(out,
               "%s,\"max_tokens\":%u,%s\"stream\":true,"
               "\"stream_options\":{\"include_usage\":true}}",
               style->api == BODY_CHAT ? "\"}]" : "\"", workload->requests[request].output_tokens,
               style->ignore_eos ? "\"ignore_eos\":true," : "");
    buf_free(&path);
}

double body_fit(struct workload *workload, const struct token_cost *cost, uint32_t context_tokens,
                struct error *error)
{
    uint32_t *messages = calloc(workload->passage_count + 1, sizeof *messages), most = 0;
    if (!messages) {
        error_set(error, "out of memory for the workload");
        return 0;
    }
    for (size_t i = 1; i < workload->passage_count; i++) {
        const struct passage *passage = &workload->passages[i];
        messages[i] = messages[passage->parent] + opens_message(workload, passage);
    }
    for (size_t i = 0; i < workload->request_count; i++)
        most = MAX(most, messages[workload->requests[i].passage]);
    free(messages);

    double word = MAX(cost->per_word, 1);
    double framing = cost->base + most * (cost->per_message + word);
    double room = (USABLE_CONTEXT_SHARE * context_tokens - framing) / word;
    if (room >= FITTED_TOKENS_MIN)
        return workload_fit(workload, (uint32_t)room);
    error_set(error, "a context of %u tokens is too small for its conversations of %u messages",
              context_tokens, most);
    return 0;
}
