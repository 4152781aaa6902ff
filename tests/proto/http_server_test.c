#include "proto/http_server.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "proto/address.h"
#include "tests/support/unit.h"

enum { CLIENTS = 4, POLLS_MAX = 100000, HOUR_MS = 3600 * 1000 };
#define WITH_BODY "content-length: 2\r\n\r\n{}"

struct rig {
    uv_loop_t loop;
    struct http_server *server;
    struct http_budget budget;
    int clients[CLIENTS];
    size_t heads, calls;
    char order[CLIENTS + 1];
};

static bool count_head(struct http_call *, void *rig)
{
    ((struct rig *)rig)->heads++;
    return true;
}

static void answer(struct http_call *call, void *context)
{
    struct rig *rig = context;
    rig->order[rig->calls++] = call->head->path.data[1];
    http_reply(call, 200, STR(""), STR(""));
}

/* Until the server's kernel has acknowledged all that was sent, an end included. */
static void await_delivery(int client)
{
    int unacknowledged;
    for (int polls = 0; !ioctl(client, SIOCOUTQ, &unacknowledged) && unacknowledged; polls++) {
        assert_true(polls < POLLS_MAX);
        usleep(100);
    }
}

/* Each client sends `rest` after a request line that has its number, and one turn reads them all.
 */
static void begin(struct rig *rig, uint64_t turn_wait_ms, const char *rest)
{
    struct error error;
    struct sockaddr_storage address;
    *rig = (struct rig){.budget = {KIB, CLIENTS}};
    const struct http_server_config config = {answer,
                                              count_head,
                                              rig,
                                              .body_bytes_max = KIB,
                                              .budget = &rig->budget,
                                              .turn_wait_ms = turn_wait_ms};
    assert_false(uv_loop_init(&rig->loop) || address_parse(&address, "127.0.0.1:0", &error));
    rig->server = http_server_start(&rig->loop, &address, false, &config, &error);
    CHECK(rig->server, "%s", error.message);

    for (size_t i = 0; i < CLIENTS; i++) {
        rig->clients[i] = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(rig->clients[i] >= 0, "no socket");
        assert_false(
            connect(rig->clients[i], (struct sockaddr *)&address, sizeof(struct sockaddr_in)));
    }
    while (rig->budget.connections < CLIENTS)
        uv_run(&rig->loop, UV_RUN_ONCE);
    uv_run(&rig->loop, UV_RUN_NOWAIT); /* which begins to watch them */
    for (size_t i = 0; i < CLIENTS; i++) {
        dprintf(rig->clients[i], "POST /%zu HTTP/1.1\r\nhost: a\r\n%s", i, rest);
        await_delivery(rig->clients[i]);
    }
    uv_run(&rig->loop, UV_RUN_NOWAIT);
    assert_int_equal(rig->heads, CLIENTS);
}

static void end(struct rig *rig)
{
    http_server_close(rig->server);
    uv_run(&rig->loop, UV_RUN_DEFAULT);
    assert_false(uv_loop_close(&rig->loop));
    for (size_t i = 0; i < CLIENTS; i++)
        close(rig->clients[i]);
}

UNIT_TEST(calls_take_turns_in_order_and_one_whose_client_left_loses_its_own)
{
    struct rig rig;
    begin(&rig, HOUR_MS, WITH_BODY);
    shutdown(rig.clients[2], SHUT_WR);
    await_delivery(rig.clients[2]);
    for (size_t calls = 1; calls < CLIENTS; calls++) {
        uv_run(&rig.loop, UV_RUN_NOWAIT);
        assert_int_equal(rig.calls, calls);
    }
    assert_string_equal(rig.order, "013");
    end(&rig);
}

UNIT_TEST(calls_that_have_waited_long_enough_go_together)
{
    struct rig rig;
    begin(&rig, 1, WITH_BODY);
    uv_sleep(20);
    uv_run(&rig.loop, UV_RUN_NOWAIT);
    assert_string_equal(rig.order, "0123");
    end(&rig);
}

UNIT_TEST(a_call_without_a_body_does_not_wait)
{
    struct rig rig;
    begin(&rig, HOUR_MS, "\r\n");
    assert_string_equal(rig.order, "0123");
    end(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_take_turns_in_order_and_one_whose_client_left_loses_its_own),
        cmocka_unit_test(calls_that_have_waited_long_enough_go_together),
        cmocka_unit_test(a_call_without_a_body_does_not_wait),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
