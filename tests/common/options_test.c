#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/options.h"
#include "common/str.h"
#include "tests/support/unit.h"

static struct settings {
    const char *name;
    struct option_list workers;
    bool loud;
    int64_t count, delay_us;
    int colour;
} settings;

static const char *const colours[] = {"red", "green", nullptr};
static const struct option_spec specs[] = {
    {"name", OPTION_TEXT, &settings.name, .initial = "nobody"},
    {"worker", OPTION_LIST, .value = &settings.workers},
    {"loud", OPTION_BOOL, .value = &settings.loud},
    {"count", OPTION_INT, &settings.count, .initial = "1", .min = 1, .max = 9},
    {"drain-delay", OPTION_DURATION, &settings.delay_us, .initial = "2s"},
    {"colour", OPTION_CHOICE, &settings.colour, .choices = colours},
};
static struct options options = {.specs = specs, .count = COUNT(specs)};
static struct error error;

/* `flags` are separated by spaces; `variable` is NAME=VALUE. Any may be null. */
static bool parse(const char *flags, const char *variable, const char *yaml)
{
    static char line[256], assignment[128];
    char path[] = "/tmp/warmpath-options-XXXXXX", *argv[16] = {"program"};
    int argc = 1;
    options_free(&options);
    settings = (struct settings){};

    snprintf(line, sizeof line, "%s", flags ? flags : "");
    for (char *word = strtok(line, " "); word; word = strtok(nullptr, " "))
        argv[argc++] = word;
    if (yaml) {
        int file = mkstemp(path);
        assert_int_equal(write(file, yaml, strlen(yaml)), strlen(yaml));
        close(file);
        argv[argc++] = "--config";
        argv[argc++] = path;
    }
    snprintf(assignment, sizeof assignment, "%s", variable ? variable : "");
    char **outer = environ, *variables[] = {assignment, nullptr};
    environ = variables;
    bool runs = options_parse(&options, argc, argv, &error) == OPTIONS_RUN;
    environ = outer;
    unlink(path);
    return runs;
}

UNIT_TEST(flags_win_over_variables_and_variables_over_the_file)
{
    const char *yaml = "name: file\ncount: 3\nworker: [c, d, e]\ndrain-delay: 1.5m\n";
    assert_true(parse("--name=flag --loud", "WARMPATH_COUNT=2", yaml));
    assert_string_equal(settings.name, "flag");
    assert_int_equal(settings.count, 2);
    assert_int_equal(settings.delay_us, 90 * SECOND_US);
    assert_int_equal(settings.workers.count, 3);
    assert_true(settings.loud);

    assert_true(parse(nullptr, "WARMPATH_WORKER=a, b,", yaml));
    assert_int_equal(settings.workers.count, 2);
    assert_string_equal(settings.workers.items[1], "b");
    assert_true(parse("--worker z", "WARMPATH_WORKER=a,b", yaml));
    assert_int_equal(settings.workers.count, 1);

    assert_true(parse(nullptr, nullptr, ""));
    assert_string_equal(settings.name, "nobody");
    assert_int_equal(settings.delay_us, 2 * SECOND_US);
}

UNIT_TEST(a_file_reads_the_same_as_people_save_it)
{
    assert_true(parse(nullptr, nullptr,
                      "\xef\xbb\xbf# notes\r\n\r\nDrain_Delay: 250 MS\r\nCOLOUR: Green\r\nname:\r\n"
                      "worker:\r\n  - a\r\n\r\n  - b  \r\nloud: Yes"));
    assert_int_equal(settings.delay_us, 250 * MILLISECOND_US);
    assert_int_equal(settings.colour, 1);
    assert_string_equal(settings.workers.items[1], "b");
    assert_string_equal(settings.name, "nobody");
    assert_true(settings.loud);
}

UNIT_TEST(the_variables_that_kubernetes_adds_are_not_typos)
{
    static const char *const links[] = {
        "WARMPATH_SERVICE_HOST=10.0.0.1", "WARMPATH_REDIS_SERVICE_PORT_TCP=6379",
        "WARMPATH_PORT=tcp://10.0.0.1:80", "WARMPATH_ROUTER_PORT_80_TCP_PROTO=tcp"};
    for (size_t i = 0; i < COUNT(links); i++)
        CHECK(parse(nullptr, links[i], nullptr), "%s", error.message);
}

UNIT_TEST(a_client_passes_over_its_servers_variables)
{
    options.shares_variables = true;
    assert_true(parse(nullptr, "WARMPATH_LISTEN=:8080", nullptr));
    assert_true(parse(nullptr, "WARMPATH_CONFIG=/nowhere", nullptr));
    assert_false(parse(nullptr, "WARMPATH_COUNT=10", nullptr));
    assert_false(parse("--listen :8080", nullptr, nullptr));
    options.shares_variables = false;
}

UNIT_TEST(mistakes_are_named)
{
    static const struct {
        const char *flags, *variable, *yaml, *want;
    } cases[] = {
        {"--wroker a", nullptr, nullptr, "unknown option --wroker; did you mean --worker?"},
        {nullptr, "WARMPATH_DRAIN=1s", nullptr, "WARMPATH_DRAIN; did you mean WARMPATH_"},
        {nullptr, nullptr, "name: a\nworkers: [a]",
         "line 2: unknown option workers; did you mean worker?"},
        {"--drain-delay 5", nullptr, nullptr, "--drain-delay: '5' is not a duration with a unit"},
        {"--drain-delay -1s", nullptr, nullptr, "is not between"},
        {nullptr, "WARMPATH_COUNT=10", nullptr,
         "WARMPATH_COUNT: '10' is not a whole number from 1 to 9"},
        {"--colour blue", nullptr, nullptr, "'blue' is not one of red, green"},
        {"--name --loud", nullptr, nullptr, "--name needs a value"},
        {"stray", nullptr, nullptr, "unexpected argument 'stray'"},
        {nullptr, nullptr, "count: 1\ncount: 2", "line 2: count: it takes one value"},
        {nullptr, nullptr, "name: {a: b}", "line 1: expected 'name: value'"},
        {nullptr, nullptr, "name: 'open", "invalid YAML"},
        {"--config /nowhere", nullptr, nullptr, "cannot open /nowhere"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        CHECK(!parse(cases[i].flags, cases[i].variable, cases[i].yaml), "took case %zu", i);
        CHECK(strstr(error.message, cases[i].want), "case %zu: %s", i, error.message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flags_win_over_variables_and_variables_over_the_file),
        cmocka_unit_test(a_file_reads_the_same_as_people_save_it),
        cmocka_unit_test(the_variables_that_kubernetes_adds_are_not_typos),
        cmocka_unit_test(a_client_passes_over_its_servers_variables),
        cmocka_unit_test(mistakes_are_named),
    };
    int failed = cmocka_run_group_tests(tests, nullptr, nullptr);
    options_free(&options);
    return failed;
}
