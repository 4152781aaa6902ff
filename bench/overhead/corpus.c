#include "bench/overhead/corpus.h"

#include <stdio.h>

#include "bench/live/body.h"
#include "common/random.h"

enum {
    STAMP_BYTES = 16,
    TURNS_PER_CONVERSATION = 4,
    SYSTEM_SHARE = 8,      /* of the body, one part in this many */
    BYTES_PER_TOOL = 4096, /* of the body, for each tool that it defines */
    TOOLS_MAX = 16,
    TOOL_TURN_EVERY = 3,
    FRAMING_BYTES = 40, /* of a message */
};

const char *const corpus_api_names[] = {"chat", "completions", "messages", "responses", nullptr};
const char *const corpus_api_paths[] = {"/v1/chat/completions", "/v1/completions", "/v1/messages",
                                        "/v1/responses"};

/* In these, @ stands for text, # for a number, $ for a schema and ' for a double quote. */
static const struct dialect {
    const char *tool, *system, *user, *assistant, *call, *result, *end;
} dialects[CORPUS_APIS] = {
    [CORPUS_CHAT] =
        {"{'type':'function','function':{'name':'tool_#','description':'@','parameters':$}}",
         "'messages':[{'role':'system','content':'@'},", "{'role':'user','content':'@'}",
         ",{'role':'assistant','content':'@'},",
         ",{'role':'assistant','content':'@','tool_calls':[{'id':'call_#','type':'function',"
         "'function':{'name':'tool_0','arguments':'{\\'path\\':\\'src/#.c\\'}'}}]},",
         "{'role':'tool','tool_call_id':'call_#','content':'@'}",
         "],'max_tokens':256,'stream_options':{'include_usage':true}}"},
    [CORPUS_COMPLETIONS] = {nullptr, "'prompt':'@", "\\nUser: @", "\\nAssistant: @", nullptr,
                            nullptr, "','max_tokens':256,'stream_options':{'include_usage':true}}"},
    [CORPUS_MESSAGES] =
        {"{'name':'tool_#','description':'@','input_schema':$}",
         "'system':[{'type':'text','text':'@','cache_control':{'type':'ephemeral'}}],'messages':[",
         "{'role':'user','content':'@'}", ",{'role':'assistant','content':'@'},",
         ",{'role':'assistant','content':[{'type':'text','text':'@'},{'type':'tool_use',"
         "'id':'toolu_#','name':'tool_0','input':{'path':'src/#.c'}}]},",
         "{'role':'user','content':[{'type':'tool_result','tool_use_id':'toolu_#','content':'@'}]}",
         "],'max_tokens':256}"},
    [CORPUS_RESPONSES] =
        {"{'type':'function','name':'tool_#','description':'@','parameters':$}",
         "'instructions':'@','input':[", "{'role':'user','content':'@'}",
         ",{'role':'assistant','content':'@'},",
         ",{'role':'assistant','content':'@'},{'type':'function_call','id':'fc_#',"
         "'call_id':'call_#','name':'tool_0','arguments':'{\\'path\\':\\'src/#.c\\'}'},",
         "{'type':'function_call_output','call_id':'call_#','output':'@'}",
         "],'store':false,'max_output_tokens':256}"},
};

struct writer {
    struct buf *out;
    uint64_t random;
    size_t text_at; /* where the latest text begins */
};

/* A break after about every 40 bytes. */
static void put_text(struct writer *writer, size_t bytes)
{
    static const char *const breaks[] = {
        ",",       ",",        ",",          ".",           ".",     ".",
        ".\\n\\n", ";\\n    ", "() {\\n\\t", " \\\"so\\\"", " café", " 日本語",
    };
    struct buf *out = writer->out;
    writer->text_at = out->len;
    while (!out->failed && out->len - writer->text_at < bytes) {
        size_t words_left = howmany(bytes - (out->len - writer->text_at), BODY_WORD_BYTES);
        size_t words = 2 + random_below(&writer->random, 16);
        body_put_words(out, random_next(&writer->random), MIN(words, words_left));
        if (words < words_left)
            buf_put(out, str_from(breaks[random_below(&writer->random, COUNT(breaks))]));
    }
}

static void put_form(struct writer *writer, const char *form, size_t number, size_t text_bytes)
{
    for (; *form; form++) {
        if (*form == '@')
            put_text(writer, text_bytes);
        else if (*form == '#')
            buf_put_decimal(writer->out, number);
        else if (*form == '$')
            buf_put(writer->out, STR("{\"type\":\"object\",\"properties\":{\"path\":{\"type\":"
                                     "\"string\"}},\"required\":[\"path\"]}"));
        else
            buf_append(writer->out, *form == '\'' ? "\"" : form, 1);
    }
}

/* Returns where its stamp goes. */
static size_t put_stamped_question(struct writer *writer, const char *form, size_t text_bytes)
{
    struct str rest = str_from(form), before = str_cut(&rest, '@');
    char stamped[128];
    snprintf(stamped, sizeof stamped, "%.*s%*s@%.*s", STR_FMT(before), STAMP_BYTES, "",
             STR_FMT(rest));
    put_form(writer, stamped, 0, text_bytes);
    return writer->text_at - STAMP_BYTES;
}

void corpus_write(struct corpus_body *body, const struct corpus_shape *shape, uint64_t seed)
{
    const struct dialect *dialect = &dialects[shape->api];
    struct writer writer = {.out = &body->text}; /* every body begins from the same seed */
    size_t tools = dialect->tool ? MIN(shape->bytes / BYTES_PER_TOOL, (size_t)TOOLS_MAX) : 0;
    put_form(&writer, "{'model':'" CORPUS_MODEL "','stream':true,", 0, 0);
    for (size_t i = 0; i < tools; i++) {
        put_form(&writer, i ? "," : "'tools':[", 0, 0);
        put_form(&writer, dialect->tool, i, 200);
    }
    put_form(&writer, tools ? "]," : "", 0, 0);
    put_form(&writer, dialect->system, 0, MIN(shape->bytes / SYSTEM_SHARE, 16 * KIB));

    writer.random = seed;
    for (size_t left = shape->messages | 1, turn = 0; left; left--) {
        size_t room = shape->bytes - MIN(body->text.len, shape->bytes), even = room / left;
        size_t bytes = even - MIN(even, (size_t)FRAMING_BYTES);
        bytes = 1 + (left > 1 ? random_below(&writer.random, 2 * bytes + 1) : bytes);
        bool calls = tools && left > 2 && turn % TOOL_TURN_EVERY == 1;
        if (left % 2 == 0)
            put_form(&writer, calls ? dialect->call : dialect->assistant, turn, bytes);
        else if (!turn)
            body->opening_at = put_stamped_question(&writer, dialect->user, bytes);
        else if (left == 1)
            body->ending_at = put_stamped_question(&writer, dialect->user, bytes);
        else
            put_form(&writer, calls ? dialect->result : dialect->user, turn, bytes);
        turn += left % 2;
    }
    put_form(&writer, dialect->end, 0, 0);
}

void corpus_vary(struct corpus_body *body, uint64_t stamp)
{
    char digits[STAMP_BYTES + 1];
    snprintf(digits, sizeof digits, "%0*jx", STAMP_BYTES, (uintmax_t)random_next(&stamp));
    memcpy(body->text.data + body->ending_at, digits, STAMP_BYTES);
    if (body->uses++ % TURNS_PER_CONVERSATION == 0)
        memcpy(body->text.data + body->opening_at, digits, STAMP_BYTES);
}
