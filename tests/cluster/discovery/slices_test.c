#include "cluster/discovery/slices.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/random.h"
#include "tests/support/unit.h"

static struct jreader *reader;
static struct error error;

/* JSON is written here with ' for ". */
static void requote(struct buf *text)
{
    for (size_t i = 0; i < text->len; i++)
        if (text->data[i] == '\'')
            text->data[i] = '"';
}

static struct slices slices_for(const char *service)
{
    struct slices slices = {};
    CHECK(!service_name_parse(&slices.service, service, &error), "%s", error.message);
    return slices;
}

static enum slices_result give_page(struct slices *slices, const char *next, const char *items)
{
    struct buf page = {};
    buf_printf(&page,
               "{'kind':'EndpointSliceList','metadata':{'resourceVersion':'1','continue':'%s'},"
               "'items':[%s]}",
               next, items);
    requote(&page);
    enum slices_result result = slices_read_page(slices, reader, &page, &error);
    buf_free(&page);
    return result;
}

static struct buf members_now(const struct slices *slices)
{
    struct buf members = {};
    slices_put_members(slices, &members, &error);
    members_settle(&members, IP_FAMILY_4);
    return members;
}

/* "ADDRESS:PORT " for each member of the Service, with a "?" if it is not ready. */
static void expect_members(const char *name, const char *service, const char *items,
                           const char *want)
{
    struct slices slices = slices_for(service);
    CHECK(give_page(&slices, "", items) == SLICES_OK, "%s: %s", name, error.message);
    struct buf members = members_now(&slices), found = {};
    for (size_t i = 0; i < members_count(&members); i++) {
        const struct member *member = &members_of(&members)[i];
        buf_printf(&found, "%s:%d%s ", member->address, member->port,
                   member->state == MEMBER_READY ? "" : "?");
    }
    CHECK(!strcmp(buf_cstr(&found), want), "%s: '%s'", name, buf_cstr(&found));
    buf_free(&found);
    buf_free(&members);
    slices_free(&slices);
}

UNIT_TEST(a_name_that_could_change_the_query_is_refused)
{
    static const char *const bad[] = {
        "",
        "llm",
        "/llm",
        "ns/",
        "ns/llm:",
        "ns/llm:0",
        "ns/llm:65536",
        "ns/a&b=c",
        "../x/y",
        "ns/llm:80:1",
        "NS/llm",
        "ns/a b",
        "ns/0123456789012345678901234567890123456789012345678901234567890123"};
    struct service_name service;
    for (size_t i = 0; i < COUNT(bad); i++)
        CHECK(service_name_parse(&service, bad[i], &error), "'%s' was taken", bad[i]);
}

UNIT_TEST(the_port_is_chosen_by_name_or_number_or_as_the_only_one)
{
#define TWO "[{'name':'metrics','port':9090},{'name':'http','port':8000}]"
    static const struct {
        const char *name, *service, *ports, *want;
    } cases[] = {
        {"the only one", "n/s", "[{'name':'','port':81}]", "10.0.0.1:81 "},
        {"http", "n/s", TWO, "10.0.0.1:8000 "},
        {"by name", "n/s:metrics", TWO, "10.0.0.1:9090 "},
        {"by number", "n/s:9090", TWO, "10.0.0.1:9090 "},
        {"the Service's number", "n/s:80", "[{'port':8000}]", "10.0.0.1:8000 "},
        {"a number of neither", "n/s:80", TWO, ""},
        {"a wrong name", "n/s:api", "[{'name':'web','port':8000}]", ""},
        {"no way to tell", "n/s", "[{'name':'a','port':1},{'name':'b','port':2}]", ""},
        {"beside UDP", "n/s", "[{'port':1},{'name':'http','port':2,'protocol':'UDP'}]",
         "10.0.0.1:1 "},
        {"no ports, a number", "n/s:8000", "null", "10.0.0.1:8000 "},
        {"no ports", "n/s", "[]", ""},
        {"out of range", "n/s", "[{'port':65537}]", ""},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        char item[512];
        snprintf(item, sizeof item,
                 "{'metadata':{'name':'a'},'addressType':'IPv4','ports':%s,"
                 "'endpoints':[{'addresses':['10.0.0.1']}]}",
                 cases[i].ports);
        expect_members(cases[i].name, cases[i].service, item, cases[i].want);
    }
}

#define SLICE(name, type, address, conditions)                                                     \
    "{'metadata':{'name':'" name "'},'addressType':'" type "','ports':[{'port':1}],'endpoints':"   \
    "[{'addresses':['" address "'],'conditions':{" conditions "},'targetRef':{'uid':'u'}}]}"

UNIT_TEST(a_pod_has_one_state_whatever_its_slices_say)
{
    static const struct {
        const char *name, *items, *want;
    } cases[] = {
        {"not ready", SLICE("a", "IPv4", "10.0.0.1", "'ready':false"), "10.0.0.1:1? "},
        {"published while terminating",
         SLICE("a", "IPv4", "10.0.0.1", "'ready':true,'terminating':true"), ""},
        {"only the first address", SLICE("a", "IPv4", "10.0.0.1','10.0.0.2", ""), "10.0.0.1:1 "},
        {"a name", SLICE("a", "FQDN", "llm.test", ""), ""},
        {"not an address", SLICE("a", "IPv4", "10.0.0.1\\u0000/x", ""), ""},
        {"one family lags",
         SLICE("a", "IPv6", "FD00:0::1", "") "," SLICE("b", "IPv4", "10.0.0.1", "'ready':false"),
         "10.0.0.1:1 fd00::1:1 "},
        {"one family is terminating",
         SLICE("a", "IPv6", "fd00::1", "'terminating':true") "," SLICE("b", "IPv4", "10.0.0.1", ""),
         ""},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        expect_members(cases[i].name, "n/s", cases[i].items, cases[i].want);
}

static void put_slice(struct buf *out, uint64_t name, uint64_t first_pod, uint64_t pods)
{
    buf_printf(out,
               "{'metadata':{'name':'s%d','resourceVersion':'2'},'addressType':'IPv4',"
               "'ports':[{'port':1}],'endpoints':[",
               (int)name);
    for (int pod = (int)first_pod; pod < (int)(first_pod + pods); pod++)
        buf_printf(out, "%s{'addresses':['10.0.%d.%d'],'targetRef':{'uid':'u%d'}}",
                   pod == (int)first_pod ? "" : ",", pod / 256, pod % 256, pod);
    buf_put(out, STR("]}"));
}

UNIT_TEST(a_watch_arrives_where_a_fresh_list_does)
{
    enum { NAMES = 6, PODS = 12 };
    for (uint64_t seed = 0; seed < 200; seed++) {
        uint64_t random = seed;
        struct buf truth[NAMES] = {}, stream = {};
        for (int i = 0; i < 30; i++) {
            uint64_t name = random_below(&random, NAMES), first = random_below(&random, PODS);
            bool deletes = !random_below(&random, 3);
            buf_clear(&truth[name]);
            put_slice(&truth[name], name, first, random_below(&random, 4));
            buf_printf(&stream, "{'type':'%s','object':%s}\n", deletes ? "DELETED" : "MODIFIED",
                       buf_cstr(&truth[name]));
            if (deletes)
                buf_clear(&truth[name]);
        }
        requote(&stream);

        struct slices watched = slices_for("n/s"), listed = slices_for("n/s");
        for (struct str rest = buf_str(&stream); rest.len;) {
            struct str piece = str_clip(rest, 1 + random_below(&random, 500));
            CHECK(slices_read_watch(&watched, reader, piece, &error) == SLICES_OK, "%s",
                  error.message);
            rest = str_skip(rest, piece.len);
        }
        for (size_t name = NAMES; name--;) {
            CHECK(!listed.has_changed, "a list counted before its last page");
            give_page(&listed, name ? "more" : "", buf_cstr(&truth[name]));
            buf_free(&truth[name]);
        }
        struct buf a = members_now(&watched), b = members_now(&listed);
        CHECK(a.len == b.len, "seed %d", (int)seed);
        for (size_t i = 0; i < members_count(&a); i++)
            CHECK(members_of(&a)[i].identity == members_of(&b)[i].identity, "seed %d", (int)seed);
        buf_free(&a);
        buf_free(&b);
        buf_free(&stream);
        slices_free(&watched);
        slices_free(&listed);
    }
}

UNIT_TEST(input_past_a_limit_is_refused_and_changes_no_pod)
{
    struct slices slices = slices_for("n/s");
    struct buf text = {};
    put_slice(&text, 0, 0, SLICES_ADDRESSES_MAX);
    assert_int_equal(give_page(&slices, "", buf_cstr(&text)), SLICES_OK);

    slices_begin_list(&slices);
    buf_put(&text, STR(","));
    put_slice(&text, 1, 0, 1);
    assert_int_equal(give_page(&slices, "", buf_cstr(&text)), SLICES_FAILED);

    slices_begin_list(&slices);
    for (size_t page = 0; page < SLICES_PAGES_MAX; page++)
        assert_int_equal(give_page(&slices, "more", ""), SLICES_MORE);
    assert_int_equal(give_page(&slices, "more", ""), SLICES_FAILED);

    for (size_t sent = text.len; sent <= SLICES_EVENT_BYTES_MAX; sent += text.len)
        assert_int_equal(slices_read_watch(&slices, reader, buf_str(&text), &error), SLICES_OK);
    assert_int_equal(slices_read_watch(&slices, reader, buf_str(&text), &error), SLICES_FAILED);

    struct buf members = members_now(&slices);
    assert_int_equal(members_count(&members), SLICES_ADDRESSES_MAX);
    buf_free(&members);
    buf_free(&text);
    slices_free(&slices);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_name_that_could_change_the_query_is_refused),
        cmocka_unit_test(the_port_is_chosen_by_name_or_number_or_as_the_only_one),
        cmocka_unit_test(a_pod_has_one_state_whatever_its_slices_say),
        cmocka_unit_test(a_watch_arrives_where_a_fresh_list_does),
        cmocka_unit_test(input_past_a_limit_is_refused_and_changes_no_pod),
    };
    reader = jreader_new();
    int failures = cmocka_run_group_tests(tests, nullptr, nullptr);
    jreader_free(reader);
    return failures;
}
