/* A question that is accepted is within its limit, and can stand in the embedder's JSON. */
#include <assert.h>

#include "router/semantic/question.h"

enum { BYTES_MAX = 300 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;
    struct buf text = {}, input = {};
    struct semantic_question question = {};
    struct jreader *reader = jreader_new();
    buf_append(&text, data, size);
    if (semantic_question_read(&question, API_CHAT, jreader_skim(reader, &text, &error), STR("a"),
                               BYTES_MAX)) {
        buf_put(&input, STR("[\""));
        buf_put(&input, buf_str(&question.spelt));
        buf_put(&input, STR("\"]"));
        const struct jvalue *array = jreader_borrow(reader, &input, &error);
        assert(question.spelt.len <= BYTES_MAX && array && array->count == 1);
        const struct wording wording = {question.words, question.word_count};
        assert(wording_agrees(wording, wording, 1));
    }
    buf_free(&question.spelt);
    buf_free(&input);
    buf_free(&text);
    jreader_free(reader);
    return 0;
}
