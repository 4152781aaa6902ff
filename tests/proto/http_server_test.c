#include "proto/http_server.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "proto/address.h"
#include "tests/support/unit.h"

enum { CLIENTS = 4, TURNS_MAX = 100000 };

struct tally {
    size_t heads, calls;
    char order[CLIENTS + 1];
};

static bool count_head(struct http_call *call, void *tally)
{
    (void)call;
    ((struct tally *)tally)->heads++;
    return true;
}

static void answer(struct http_call *call, void *context)
{
    struct tally *tally = context;
    tally->order[tally->calls++] = call->head->path.data[1];
    http_reply(call, 200, STR(""), STR(""));
}

static void run_until(uv_loop_t *loop, const atomic_size_t *connections, size_t count)
{
    for (int turn = 0; *connections != count; turn++) {
        assert_true(turn < TURNS_MAX);
        uv_run(loop, UV_RUN_NOWAIT);
    }
}

/* Until the server's kernel has acknowledged all that was sent, an end included. */
static void await_delivery(int client)
{
    int unacknowledged;
    for (int turn = 0; !ioctl(client, SIOCOUTQ, &unacknowledged) && unacknowledged; turn++) {
        assert_true(turn < TURNS_MAX);
        usleep(100);
    }
}

UNIT_TEST(calls_take_turns_in_order_and_one_whose_client_left_loses_its_own)
{
    uv_loop_t loop;
    struct error error;
    struct sockaddr_storage address;
    struct tally tally = {0};
    struct http_budget budget = {.connections_max = CLIENTS};
    const struct http_server_config config = {answer, count_head, &tally, .budget = &budget,
                                              .calls_take_turns = true};
    assert_false(uv_loop_init(&loop) || address_parse(&address, "127.0.0.1:0", &error));
    struct http_server *server = http_server_start(&loop, &address, false, &config, &error);
    CHECK(server, "%s", error.message);

    int clients[CLIENTS];
    for (size_t i = 0; i < CLIENTS; i++) {
        clients[i] = socket(AF_INET, SOCK_STREAM, 0);
        assert_false(connect(clients[i], (struct sockaddr *)&address, sizeof(struct sockaddr_in)));
    }
    run_until(&loop, &budget.connections, CLIENTS);
    uv_run(&loop, UV_RUN_NOWAIT); /* which begins to watch them */
    for (size_t i = 0; i < CLIENTS; i++) {
        dprintf(clients[i], "GET /%zu HTTP/1.1\r\nhost: a\r\n\r\n", i);
        await_delivery(clients[i]);
    }
    uv_run(&loop, UV_RUN_ONCE);
    assert_int_equal(tally.heads, CLIENTS);

    shutdown(clients[2], SHUT_WR);
    await_delivery(clients[2]);
    for (size_t calls = 1; calls < CLIENTS; calls++) {
        uv_run(&loop, UV_RUN_NOWAIT);
        assert_int_equal(tally.calls, calls);
    }
    assert_string_equal(tally.order, "013");

    http_server_close(server);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_false(uv_loop_close(&loop));
    for (size_t i = 0; i < CLIENTS; i++)
        close(clients[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_take_turns_in_order_and_one_whose_client_left_loses_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
