/* Any bytes from an API server give sound members or an error, however they are cut into reads. */
#include <arpa/inet.h>
#include <assert.h>

#include "cluster/discovery/slices.h"

static void check_members(const struct buf *members)
{
    for (size_t i = 0; i < members_count(members); i++) {
        const struct member *member = &members_of(members)[i];
        struct in6_addr binary;
        int family = member_family(member) == IP_FAMILY_6 ? AF_INET6 : AF_INET;
        assert(inet_pton(family, member->address, &binary) == 1);
        assert(member->port && member->state != MEMBER_TERMINATING);
        assert(!i || member[-1].identity < member->identity ||
               (member[-1].identity == member->identity && member[-1].state == member->state));
    }
}

/* The first line is the Service, the second a page, and the rest the watch. Returns what came of
 * them, as text. */
static struct buf follow(struct jreader *reader, struct str input, size_t read_bytes)
{
    struct slices slices = {};
    struct buf text = {}, outcome = {}, members = {};
    struct error error;
    buf_put(&text, str_cut(&input, '\n'));
    if (service_name_parse(&slices.service, buf_cstr(&text), &error))
        service_name_parse(&slices.service, "ns/llm", &error);

    buf_clear(&text);
    buf_put(&text, str_cut(&input, '\n'));
    slices_read_refusal(&slices, reader, 403, &text, &error);
    slices_begin_list(&slices);
    slices_read_page(&slices, reader, &text, &error);
    slices_put_list_target(&slices, &outcome);
    for (enum slices_result result = SLICES_OK; input.len && result == SLICES_OK;) {
        struct str piece = {input.data, MIN(input.len, read_bytes)};
        result = slices_read_watch(&slices, reader, piece, &error);
        input = str_skip(input, piece.len);
    }
    slices_begin_watch(&slices, SECOND_US, &outcome);
    for (size_t i = 0; i < outcome.len; i++)
        assert(outcome.data[i] > ' ' && outcome.data[i] != '#');

    slices_put_members(&slices, &members, &error);
    members_settle(&members, IP_FAMILY_4);
    check_members(&members);
    for (size_t i = 0; i < members_count(&members); i++)
        buf_printf(&outcome, " %s", members_of(&members)[i].address);
    slices_free(&slices);
    buf_free(&text);
    buf_free(&members);
    return outcome;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct jreader *reader;
    if (!reader)
        reader = jreader_new();
    struct str input = {(const char *)data, size};
    struct buf whole = follow(reader, input, SIZE_MAX), cut = follow(reader, input, size % 7 + 1);
    assert(str_equal(buf_str(&whole), buf_str(&cut)));
    buf_free(&whole);
    buf_free(&cut);
    return 0;
}
