#include <stdio.h>

#include "router/director/eal_words.h"
#include "router/director/settings.h"
#include "tests/support/unit.h"

#define SOUND "--vip 10.0.0.100:80 --address 10.0.0.2 --backend 10.0.0.11 "

/* The word that is added for DPDK, or the error. */
static const char *read_line(const char *line, struct error *error)
{
    char text[256], *argv[32] = {"warmpath-director"}, *rest = text;
    int argc = 1;
    snprintf(text, sizeof text, "%s", line);
    while ((argv[argc] = strtok_r(rest, " ", &rest)))
        argc++;
    struct settings settings;
    struct eal_words eal;
    if (settings_read(&settings, argc, argv, error) != OPTIONS_RUN ||
        eal_words_make(&eal, argv, settings.eal_word_count, error))
        return error->message;
    assert_int_equal(eal.count, settings.eal_word_count + 2);
    return eal.words[eal.count - 1];
}

UNIT_TEST(command_lines_are_guarded_or_refused)
{
    static const struct {
        const char *line, *want;
    } cases[] = {
        {"-l 0 --vdev=net_tap0 -- " SOUND, "--no-pci"},
        {"--vdev net_tap0 -l 0 -- " SOUND, "--no-pci"},
        {"-a 0000:3b:00.0 -- " SOUND, "--allow=ffff:ff:1f.7"},
        {"-a3b:00.0 -- " SOUND, "--allow=ffff:ff:1f.7"},
        {"--allow=auxiliary:mlx5_core.sf.2 -- " SOUND, "--allow=ffff:ff:1f.7"},
        {"-l 0 -- " SOUND, "no device is given"},
        {"-b 0000:3b:00.0 -- " SOUND, "no device is given"},
        {"-a -- " SOUND, "no device is given"},
        {"-- " SOUND, "no device is given"},
        {"-a 3b:00.0 -a 3b:00.1 -- " SOUND, "takes one device"},
        {"-a 3b:00.0 " SOUND, "DPDK's options, then --"},

        {"--vdev x -- --vip [fd00::100]:80 --address fd00::2 --backend fd00::11", "--no-pci"},
        {"-- --address 10.0.0.2 --backend 10.0.0.11", "--vip IP:PORT is required"},
        {"-- --vip 10.0.0.100:80 --address 10.0.0.2", "--backend IP is required"},
        {"-- " SOUND "--vip 10.0.0.100", "is not IP:PORT"},
        {"-- " SOUND "--vip 10.0.0.100:65536", "is not IP:PORT"},
        {"-- " SOUND "--vip fd00::100:80", "is not IP:PORT"},
        {"-- " SOUND "--vip [:80", "is not IP:PORT"},
        {"-- " SOUND "--vip :80", "'' is not an IPv4 address"},
        {"-- " SOUND "--vip 0.0.0.0:80", "not the address of one host"},
        {"-- " SOUND "--vip [fd00::100]:80", "--address: '10.0.0.2' is not an IPv6"},
        {"-- " SOUND "--address 10.0.0.100", "may not be the VIP"},
        {"-- " SOUND "--backend 10.0.0.11", "listed twice"},
        {"-- " SOUND "--backend 10.0.0.2", "the director's own"},
        {"-- " SOUND "--backend 10.0.0.12:8080", "is not an IPv4 address"},
        {"-- " SOUND "--backend 224.0.0.1", "not the address of one host"},
        {"-- " SOUND "--flow-timeout 200h", "may not be over"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct error error;
        const char *got = read_line(cases[i].line, &error);
        CHECK(strstr(got, cases[i].want), "%s: %s", cases[i].line, got);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(command_lines_are_guarded_or_refused)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
