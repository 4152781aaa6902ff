#include <pthread.h>

#include "common/random.h"
#include "tests/support/unit.h"
#include "tests/worker/text/tiny.h"

enum { THREADS = 4, TEXTS = 200 };

struct job {
    const struct tokenizer *tokenizer;
    uint64_t seed;
    size_t sound_count;
};

/* One text in ten ends with a byte that is not UTF-8, and must be refused. */
static void *encode_texts(void *context)
{
    static const char *const fragments[] = {"a", "b", " ", "<a ", "e\u0301", "\u0323", "7", "缓"};
    struct job *job = context;
    struct encoder *encoder = encoder_new(job->tokenizer);
    struct buf text = {};
    for (size_t i = 0; i < TEXTS; i++) {
        buf_clear(&text);
        for (uint64_t left = 1 + random_below(&job->seed, 60); left; left--)
            buf_put(&text, str_from(fragments[random_below(&job->seed, COUNT(fragments))]));
        if (i % 10 == 0)
            buf_put(&text, STR("\xe7"));
        job->sound_count += tiny_round_trips(job->tokenizer, encoder, buf_str(&text));
    }
    buf_free(&text);
    encoder_free(encoder);
    return nullptr;
}

UNIT_TEST(threads_share_a_tokenizer)
{
    struct tokenizer *tokenizer = tiny_tokenizer();
    assert_non_null(tokenizer);
    pthread_t threads[THREADS];
    struct job jobs[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        jobs[i] = (struct job){.tokenizer = tokenizer, .seed = i};
        assert_int_equal(pthread_create(&threads[i], nullptr, encode_texts, &jobs[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], nullptr);
        assert_int_equal(jobs[i].sound_count, TEXTS);
    }
    tokenizer_free(tokenizer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(threads_share_a_tokenizer)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
