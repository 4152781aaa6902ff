/* A whole router on loopback, whose client, worker, embedder and operator say anything. It sends
 * only sound HTTP, no body without its salt and no client's key, and is left holding nothing.
 *
 * Form feeds divide the input into the parts below. */
#include <assert.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/log.h"
#include "proto/address.h"
#include "router/front/salt.h"
#include "router/router.h"

enum part {
    CLIENT,
    BODY, /* if there is one, it follows the client's part with its length and ends that head */
    REPLY,
    EMBEDDING,
    OPERATOR,
    PART_COUNT
};

/* The path under which the same worker is a second one, so that calls are retried. */
#define TWIN "/twin"
enum { SILENCE_MS = 50, READ_BYTES = 4096 };

static struct router router;
static pthread_t router_thread;
static struct sockaddr_storage front, admin;
static int listener; /* the worker's and the embedder's */
static struct jreader *reader;
static struct str parts[PART_COUNT];

/* ---- The worker ---- */

/* What is inside a long string is the engine's to judge, and a splice may have made it short. */
static const struct jvalue *read_call(const struct buf *body)
{
    struct error error;
    const struct jvalue *root = jreader_borrow(reader, body, &error);
    if (root)
        return root;
    struct buf mended = {};
    buf_put(&mended, str_without_bom(buf_str(body)));
    for (size_t i = 0; i < mended.len; i++) {
        char byte = mended.data[i];
        if (byte == '\t' || byte == '\n' || byte == '\r')
            mended.data[i] = ' ';
        else if ((signed char)byte < ' ')
            mended.data[i] = '?'; /* still an error outside a string */
    }
    root = jreader_parse(reader, buf_str(&mended), &error);
    buf_free(&mended);
    return root;
}

static void check_call(const struct http_head *head, const struct buf *body)
{
    struct http_header header;
    for (struct str fields = head->fields; http_next_header(&fields, &header);)
        assert(!str_is(header.name, "authorization") && !str_is(header.name, "x-api-key") &&
               (!str_starts(header.name, "x-warmpath-") || str_is(header.name, API_TENANT_HEADER)));
    assert(api_from_path(head->path));
    if (!api_prefills(api_from_path(head->path)))
        return;
    const struct jvalue *root = read_call(body);
    size_t withheld = 0;
    JVALUE_EACH (member, root)
        withheld += salt_withholds(member->key);
    assert(withheld == 1 && jvalue_text(jvalue_get(root, "cache_salt")).len == sizeof(struct salt));
}

static struct str answer_to(struct http_head *head, const struct buf *body)
{
    if (str_starts(head->path, TWIN))
        head->path = str_skip(head->path, strlen(TWIN));
    if (str_is(head->path, "/v1/models"))
        return STR("HTTP/1.1 200 OK\r\n\r\n{\"data\":[{\"id\":\"m\"}]}");
    if (str_is(head->path, "/health") || str_is(head->path, "/metrics"))
        return STR("HTTP/1.1 200 OK\r\n\r\n");
    if (str_starts(head->path, "/embedder"))
        return parts[EMBEDDING];
    check_call(head, body);
    return parts[REPLY];
}

static void serve_one(void)
{
    int peer = accept(listener, nullptr, nullptr);
    if (peer < 0)
        return;
    struct http_parser parser;
    struct buf body = {};
    char room[READ_BYTES];
    enum http_event event = HTTP_MORE;
    http_parser_init(&parser, HTTP_REQUEST);
    for (ssize_t count; event == HTTP_MORE && (count = read(peer, room, sizeof room)) > 0;) {
        struct str input = {room, (size_t)count};
        while ((event = http_parser_next(&parser, &input, &body)) == HTTP_HEAD_DONE)
            continue;
    }
    /* The router's own headers may take a head over the limit that it has for a client's. */
    assert(event != HTTP_BAD || parser.bad_status == 431);
    if (event == HTTP_DONE) {
        struct str answer = answer_to(&parser.head, &body);
        send(peer, answer.data, answer.len, MSG_DONTWAIT);
    }
    close(peer);
    http_parser_free(&parser);
    buf_free(&body);
}

/* Serves the router's calls until `client` can be read. False after `wait_ms` of silence. */
static bool await(int client, int wait_ms)
{
    struct pollfd polled[] = {{.fd = client, .events = POLLIN}, {.fd = listener, .events = POLLIN}};
    while (poll(polled, COUNT(polled), wait_ms) > 0 && !polled[0].revents)
        serve_one();
    return polled[0].revents;
}

/* ---- Its callers ---- */

/* The router may be starting, and libFuzzer's alarm may interrupt. */
static int dial(const struct sockaddr_storage *address)
{
    for (;; await(-1, 1)) {
        int client = socket(AF_INET, SOCK_STREAM, 0);
        assert(client >= 0);
        /* So that closed connections do not use up the machine's ports. */
        setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
        if (!connect(client, (const struct sockaddr *)address, sizeof *address))
            return client;
        close(client);
    }
}

static void check_replies(struct str heard)
{
    struct http_parser parser;
    struct buf body = {};
    http_parser_init(&parser, HTTP_RESPONSE);
    for (enum http_event event; (event = http_parser_next(&parser, &heard, &body)) != HTTP_MORE;) {
        assert(event != HTTP_BAD || parser.bad_status == 431);
        if (event == HTTP_BAD)
            break;
    }
    http_parser_free(&parser);
    buf_free(&body);
}

static void call(const struct sockaddr_storage *address, struct str head, struct str body)
{
    struct buf said = {}, heard = {};
    buf_put(&said, head);
    if (body.len)
        buf_printf(&said, "content-length: %zu\r\n\r\n", body.len);
    buf_put(&said, body);
    buf_put(&said, STR("\0")); /* which begins no request, so the router closes */

    int client = dial(address);
    send(client, said.data, said.len, MSG_DONTWAIT);
    for (ssize_t count; await(client, SILENCE_MS) &&
                        (count = read(client, buf_reserve(&heard, READ_BYTES), READ_BYTES)) > 0;)
        heard.len += (size_t)count;
    close(client);
    /* A reply to HEAD has a length and no body. */
    if (!str_contains(buf_str(&said), "HEAD"))
        check_replies(buf_str(&heard));
    buf_free(&said);
    buf_free(&heard);
}

/* ---- The router ---- */

static void *run_router(void *unused)
{
    struct error error;
    int failed = router_run(&router, &error);
    assert(!failed);
    return unused;
}

static void stop_router(void)
{
    kill(getpid(), SIGTERM);
    pthread_join(router_thread, nullptr);
}

static const char *choose_port(struct sockaddr_storage *address, char text[ADDRESS_TEXT_BYTES])
{
    struct error error;
    int failed =
        address_parse(address, "127.0.0.1:0", &error) || address_check_free(address, &error);
    assert(!failed);
    return address_format(address, text);
}

static void configure(const char *worker)
{
    char front_text[ADDRESS_TEXT_BYTES], admin_text[ADDRESS_TEXT_BYTES], path[32];
    int keys = memfd_create("keys", 0), settings = memfd_create("settings", 0);
    dprintf(keys, "a acme\nz zeta\n");
    dprintf(settings,
            "{listen: '%s', admin: '%s', worker: ['%s', '%s" TWIN "'], threads: 1,"
            " api-keys: /proc/self/fd/%d, tenant-isolation: best-effort, max-body-mib: 1,"
            " index-mib: 1, recent-requests: 100, semantic-embedder: '%s/embedder',"
            " semantic-mib: 1, drop-billing-line: true, sort-tools: true, stream-usage: true,"
            " stall-timeout: 10ms, head-timeout: 10ms, drain-timeout: 1ms}",
            choose_port(&front, front_text), choose_port(&admin, admin_text), worker, worker, keys,
            worker);
    snprintf(path, sizeof path, "/proc/self/fd/%d", settings);
    struct error error;
    enum options_result result =
        config_read(&router.config, 3, (char *[]){"router", "--config", path}, &error);
    assert(result == OPTIONS_RUN);
}

static void start_router(void)
{
    struct sockaddr_storage address;
    struct error error;
    char worker[ADDRESS_TEXT_BYTES];
    choose_port(&address, worker);
    listener = address_bind_shared(&address, &error);
    int failed = listener < 0 || listen(listener, SOMAXCONN);
    assert(!failed);
    configure(worker);
    signal(SIGPIPE, SIG_IGN);
    log_set_level(LOG_LEVEL_ERROR);
    pthread_create(&router_thread, nullptr, run_router, nullptr);

    /* A call waits in the kernel until the router is ready. */
    int client = dial(&front);
    send(client, "\0", 1, 0);
    while (!await(client, SILENCE_MS))
        continue;
    close(client);
    atexit(stop_router);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!reader) {
        reader = jreader_new();
        start_router();
    }
    struct str input = {(const char *)data, size};
    for (size_t i = 0; i < PART_COUNT; i++)
        parts[i] = str_cut(&input, '\f');
    call(&front, parts[CLIENT], parts[BODY]);
    if (parts[OPERATOR].len)
        call(&admin, parts[OPERATOR], STR(""));

    /* A leak shows as a timeout. */
    while (router.budget.connections || router.budget.body_bytes) {
        await(-1, 0);
        usleep(20);
    }
    return 0;
}
