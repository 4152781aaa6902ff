#include "bench/live/body.h"
#include "common/jread.h"
#include "common/printable.h"
#include "common/random.h"
#include "tests/support/unit.h"

static const struct token_cost cost = {.base = 20, .per_word = 1.5, .per_message = 5};

static double tokens_of(const struct jvalue *body)
{
    double tokens = cost.base + jvalue_number(jvalue_get(body, "max_tokens"), 1e9);
    JVALUE_EACH (message, jvalue_get(body, "messages")) {
        size_t bytes = jvalue_text(jvalue_get(message, "content")).len;
        assert_true(bytes > 0);
        tokens += cost.per_message + cost.per_word * (double)bytes / BODY_WORD_BYTES;
    }
    return tokens;
}

UNIT_TEST(every_workload_fits_any_context)
{
    struct jreader *reader = jreader_new();
    struct error error;
    uint64_t random = 1;
    for (int kind = 0; workload_names[kind]; kind++) {
        struct workload workload;
        uint32_t context = 2000 + (uint32_t)random_below(&random, 8000);
        assert_int_equal(workload_generate(&workload, kind, random, 1, &error), 0);
        assert_true(body_fit(&workload, &cost, context, &error) > 0);
        for (size_t request = 0; request < workload.request_count; request += 7) {
            struct buf text = {};
            body_write(&text, &workload, request, &(struct body_style){.model = STR("m")});
            assert_true(tokens_of(jreader_borrow(reader, &text, &error)) <= context);
            buf_free(&text);
        }
        assert_true(body_fit(&workload, &cost, 32, &error) == 0);
        workload_free(&workload);
    }
    jreader_free(reader);
}

UNIT_TEST(any_bytes_become_text_that_json_takes)
{
    struct jreader *reader = jreader_new();
    uint64_t random = 2;
    for (int round = 0; round < 2000; round++) {
        uint64_t bytes[] = {random_next(&random), random_next(&random)};
        char text[sizeof bytes];
        size_t size = 1 + random_below(&random, sizeof text);
        printable_copy(text, size, (struct str){(const char *)bytes, sizeof bytes});
        assert_true(strlen(text) < size);
        for (char *quote; (quote = strpbrk(text, "\"\\"));)
            *quote = '.';

        struct buf json = {};
        struct error error;
        buf_printf(&json, "[\"%s\"]", text);
        assert_non_null(jreader_borrow(reader, &json, &error));
        assert_null(strchr(text, '\x1b'));
        buf_free(&json);
    }
    jreader_free(reader);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_workload_fits_any_context),
        cmocka_unit_test(any_bytes_become_text_that_json_takes),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
