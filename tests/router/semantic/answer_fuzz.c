/* Any reply, in any pieces: an answer that is kept can be written in every form, and read back. The
 * first byte picks the API and the form. */
#include <assert.h>

#include "router/semantic/answer.h"

static void read_in_pieces(struct semantic_reading *reading, struct jreader *reader,
                           struct str reply, size_t step)
{
    for (size_t at = 0; at < reply.len; at += step)
        semantic_reading_feed(reading, reader,
                              (struct str){reply.data + at, MIN(step, reply.len - at)});
    semantic_reading_end(reading, reader);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    struct jreader *reader = jreader_new();
    struct semantic_reading first = {.api = data[0] & 1 ? API_MESSAGES : API_CHAT,
                                     .streamed = data[0] & 2};
    read_in_pieces(&first, reader, (struct str){(const char *)data + 1, size - 1}, 1 + size % 31);
    const struct semantic_answer answer = semantic_reading_answer(&first);
    for (int streams = 0; first.state == SEMANTIC_WHOLE && streams < 2; streams++) {
        struct buf reply = {};
        struct semantic_reading second = {.api = first.api, .streamed = streams};
        semantic_answer_write(
            &reply, &answer,
            &(struct semantic_reply_form){first.api, streams, .stream_usage = true});
        read_in_pieces(&second, reader, buf_str(&reply), reply.len);
        assert(second.state == SEMANTIC_WHOLE && str_equal(buf_str(&second.text), answer.text));
        assert(str_equal(buf_str(&second.stop_sequence), answer.stop_sequence));
        semantic_reading_free(&second);
        buf_free(&reply);
    }
    semantic_reading_free(&first);
    jreader_free(reader);
    return 0;
}
