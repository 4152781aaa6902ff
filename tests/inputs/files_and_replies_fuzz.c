/* Files that the programs find on a machine, and the replies that their commands print. The first
 * byte picks a reader. Replies come from a thread of this process, over loopback. */
#include <assert.h>
#include <ftw.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench/live/call.h"
#include "bench/verbs.h"
#include "common/log.h"
#include "common/printable.h"
#include "proto/address.h"
#include "router/cli/verbs.h"
#include "router/director/state.h"
#include "worker/model/cgroup.h"
#include "worker/model/hub.h"
#include "worker/model/hub_cache.h"

static char folder[] = "/tmp/warmpath-fuzz-XXXXXX";
static struct error error;

/* ---- The director's state ---- */

static const struct site site = {.port = 80};

static void fill(void *out, size_t len, struct str *input)
{
    len = MIN(len, input->len);
    memcpy(out, input->data, len);
    *input = str_skip(*input, len);
}

static struct flows new_flows(void)
{
    struct flows flows;
    int failed = flows_init(&flows, 1, 60, 1);
    assert(!failed);
    return flows;
}

static size_t table_bytes(const struct flows *flows)
{
    return (flows->home_mask + 1) * sizeof *flows->entries;
}

/* Whatever was loaded, the backends that are listed next get the new flows, and only they. */
static void use_state(const struct flows *flows, struct roster *roster)
{
    static const struct ip_address ips[] = {{{1}}, {{2}}};
    static struct plan plan;
    roster_list(roster, ips, COUNT(ips));
    for (size_t i = 0; i < COUNT(ips); i++)
        roster_hear(roster, &(struct sighting){.ip = ips[i]}, 1);
    size_t listed = 0;
    for (size_t i = 0; i < FLOWS_BACKENDS; i++) {
        struct backend *backend = &roster->backends[i];
        listed += backend->is_listed;
        backend_take_probe(backend, 200);
        assert(backend_takes_flows(backend) == backend->is_listed);
    }
    assert(listed == COUNT(ips));
    roster_write_plan(roster, &plan);

    uint64_t hash = flows_hash_v6(flows, ips, 1);
    uint16_t chosen = maglev_choose(&plan.table, ips, 1);
    assert(plan.takes_flows[chosen]);
    struct flow flow;
    if (!flows_find(flows, hash, &flow) && flows_add(flows, hash, chosen, TH_ACK, 1))
        assert(flows_find(flows, hash, &flow) && flow_backend(&flow) == chosen);
    flows_count(flows, 1, (uint32_t[FLOWS_BACKENDS]){});
}

/* The tables that the input spells get a true checksum. What is left of it then damages the file:
 * two bytes say where, and the rest is written there, or else the file ends there. */
static void read_director_state(struct str input)
{
    static struct roster put, taken;
    struct flows flows = new_flows(), loaded = new_flows();
    uint8_t backends = 0, entries = 0;
    memset(&put, 0, sizeof put);
    memset(&taken, 0, sizeof taken);
    fill(&backends, 1, &input);
    fill(&entries, 1, &input);
    fill(&put.listings, sizeof put.listings, &input);
    fill(flows.secrets, sizeof flows.secrets, &input);
    for (size_t i = 0; i < backends; i++) {
        fill(&put.backends[i].last_listing, sizeof put.listings, &input);
        fill(&put.backends[i].ip, 1, &input);
    }
    fill((void *)flows.entries, MIN(entries * sizeof *flows.entries, table_bytes(&flows)), &input);

    int file = memfd_create("state", MFD_CLOEXEC);
    int failed = state_put(file, &site, &flows, &put, &error);
    if (input.len) {
        uint16_t offset = 0;
        fill(&offset, sizeof offset, &input);
        failed |= input.len ? pwrite(file, input.data, input.len, offset) < 0
                            : ftruncate(file, offset) < 0;
    }
    assert(!failed);

    bool is_empty = !lseek(file, 0, SEEK_END);
    if (state_take(file, &site, &loaded, &taken, &error) || is_empty) {
        memset(&put, 0, sizeof put);
        memset((void *)flows.entries, 0, table_bytes(&flows));
    }
    assert(!lseek(file, 0, SEEK_END) && taken.listings == put.listings);
    assert(!memcmp((void *)loaded.entries, (void *)flows.entries, table_bytes(&flows)));
    for (size_t i = 0; i < FLOWS_BACKENDS; i++)
        assert(taken.backends[i].last_listing == put.backends[i].last_listing &&
               ip_equal(&taken.backends[i].ip, &put.backends[i].ip));
    use_state(&loaded, &taken);
    close(file);
    flows_free(&flows);
    flows_free(&loaded);
}

/* ---- The server ---- */

static struct {
    int listener;
    char url[2 * ADDRESS_TEXT_BYTES];
    pthread_mutex_t lock; /* guards the rest */
    struct buf script, request;
    struct str unsent;
} server = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Form feeds divide the replies, each from its status code on. Those after the first repeat. */
static void serve(struct str script)
{
    pthread_mutex_lock(&server.lock);
    buf_clear(&server.script);
    buf_put(&server.script, script);
    server.unsent = buf_str(&server.script);
    pthread_mutex_unlock(&server.lock);
}

static void put_reply(struct buf *out, struct str request)
{
    pthread_mutex_lock(&server.lock);
    buf_clear(&server.request);
    buf_put(&server.request, request);
    if (!server.unsent.len) {
        server.unsent = buf_str(&server.script);
        str_cut(&server.unsent, '\f');
    }
    struct str reply = str_cut(&server.unsent, '\f'), status = str_cut(&reply, '\n');
    buf_printf(out, "HTTP/1.1 %.*s\r\nconnection: close\r\n", STR_FMT(status));
    buf_put(out, reply);
    pthread_mutex_unlock(&server.lock);
}

static void *run_server(void *unused)
{
    static char request[64 * KIB];
    for (int peer; (peer = accept(server.listener, nullptr, nullptr)) >= 0; close(peer)) {
        ssize_t len = read(peer, request, sizeof request);
        if (len <= 0)
            continue;
        struct buf reply = {};
        put_reply(&reply, (struct str){request, (size_t)len});
        send(peer, reply.data, reply.len, 0);
        buf_free(&reply);
        /* Closing with a request unread would reset the connection, and lose the reply. */
        shutdown(peer, SHUT_WR);
        while (read(peer, request, sizeof request) > 0)
            continue;
    }
    return unused;
}

static void start_server(void)
{
    struct sockaddr_storage address;
    char text[ADDRESS_TEXT_BYTES];
    pthread_t thread;
    address_parse(&address, "127.0.0.1:0", &error);
    server.listener = address_bind_shared(&address, &error);
    int failed = server.listener < 0 || fcntl(server.listener, F_SETFL, 0) ||
                 listen(server.listener, 8) ||
                 pthread_create(&thread, nullptr, run_server, nullptr);
    assert(!failed);
    snprintf(server.url, sizeof server.url, "http://%s", address_format(&address, text));
}

/* ---- The worker's files ---- */

static void put_file(const char *name, struct str text)
{
    struct path path;
    path_format(&path, &error, "%s/%s", folder, name);
    path_make_parents(&path, &error);
    /* Some file systems write a file out at once when it is truncated and filled again. */
    unlink(path.text);
    FILE *file = fopen(path.text, "we");
    assert(file);
    fwrite(text.data, 1, text.len, file);
    fclose(file);
}

/* Form feeds divide the files. */
static void read_cgroups(struct str input)
{
    static const char *const names[] = {
        "proc/self/cgroup",
        "sys/fs/cgroup/a/cpu.max",
        "sys/fs/cgroup/a/b/memory.max",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us",
    };
    for (size_t i = 0; i < COUNT(names); i++)
        put_file(names[i], str_cut(&input, '\f'));
    struct cgroup_limits limits = cgroup_read_limits(folder);
    assert(limits.cores > 0 && limits.memory_bytes >= 1);
}

/* A commit becomes part of a path and of a URL. */
static void read_hub_ref(struct str input)
{
    struct hub_cache cache;
    char commit[NAME_MAX + 1] = "";
    put_file("refs/main", input);
    path_format(&cache.repository, &error, "%s", folder);
    if (hub_cache_read_ref(&cache, "main", commit))
        assert(*commit && *commit != '.' && !strpbrk(commit, "/?#% \r\n") &&
               str_is(str_trim(input), commit));
    else
        assert(!*commit);
}

/* The hub's reply is fixed, since its client would follow a redirect to any host. */
static void read_hub_token(struct str input)
{
    struct buf snapshot = {};
    put_file("token", input);
    serve(STR("401 No\n\r\n"));
    int failed = hub_resolve("owner/name", &snapshot, &error);
    assert(failed && !snapshot.len);

    /* It is the last header, and adds no other. */
    pthread_mutex_lock(&server.lock);
    const char *header = strstr(buf_cstr(&server.request), "Authorization:");
    const char *end = header ? strpbrk(header, "\r\n") : nullptr;
    assert(!end || str_starts(STR("\r\n\r\n"), end));
    buf_clear(&server.request);
    pthread_mutex_unlock(&server.lock);
}

/* ---- Replies ---- */

static void assert_printable(struct str text)
{
    char *copy = malloc(text.len + 1);
    while (text.len) {
        struct str line = str_cut(&text, '\n');
        printable_copy(copy, line.len + 1, line);
        /* JSON leaves DEL as it is, and terminals ignore it. */
        for (size_t i = 0; i < line.len; i++)
            assert(copy[i] == line.data[i] || line.data[i] == '\177');
    }
    free(copy);
}

/* `words` end in null. */
static void run_verb(int (*verb)(int argc, char **argv), char **words, struct str script)
{
    int count = 0;
    while (words[count])
        count++;
    FILE *out = stdout, *err = stderr;
    char *printed;
    size_t len;
    serve(script);
    stdout = stderr = open_memstream(&printed, &len);
    int status = verb(count, words);
    fclose(stdout);
    stdout = out;
    stderr = err;
    assert(len && (status == 0 || status == 1));
    assert_printable((struct str){printed, len});
    free(printed);
}

static void read_status(struct str input)
{
    run_verb(verb_status, (char *[]){"status", "--admin", server.url, nullptr}, input);
    run_verb(verb_status, (char *[]){"status", "--admin", server.url, "--json", nullptr}, input);
}

static void read_demo(struct str input)
{
    run_verb(verb_demo, (char *[]){"demo", "--url", server.url, nullptr}, input);
}

static void read_turns(struct str input)
{
    char *form = input.len % 2 ? "--json" : nullptr;
    run_verb(verb_turns,
             (char *[]){"turns", "--url", server.url, "--admin", server.url, "--turns=2",
                        "--prefix-tokens=1", form, nullptr},
             input);
}

static void on_called(struct call *call)
{
    assert(*call->cause || (call->status == 200 && call->first_token_us && !*call->detail));
    assert(call->first_token_us <= call->done_us);
    assert_printable(str_from(call->worker));
    assert_printable(str_from(call->cause));
    assert_printable(str_from(call->detail));
}

static void read_endpoint(struct str input)
{
    const struct endpoint_config config = {server.url, .timeout_us = SECOND_US};
    serve(input);
    struct endpoint *endpoint = endpoint_open(&config, &error);
    if (!endpoint) {
        assert_printable(str_from(error.message));
        return;
    }
    const struct token_cost *cost = &endpoint->cost;
    assert(cost->base >= 0 && cost->per_word > 0 && cost->per_message >= 0);
    assert_printable(str_from(endpoint->model));

    struct call call = {.on_done = on_called};
    buf_put(&call.body, STR("{}"));
    call_start(&call, endpoint);
    while (!call.done_us)
        uv_run(&endpoint->loop, UV_RUN_ONCE);
    endpoint_close(endpoint);
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *)
{
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void set_up(void)
{
    int failed = !mkdtemp(folder) || atexit(remove_folder);
    assert(!failed);
    signal(SIGPIPE, SIG_IGN);
    log_set_level(LOG_LEVEL_ERROR);
    start_server();
    /* The user's own token, proxy and options stay out of it. */
    clearenv();
    setenv("HF_HOME", folder, 1);
    setenv("HF_ENDPOINT", server.url, 1);
    /* Or every endpoint would parse all the system's certificates. */
    setenv("SSL_CERT_FILE", "/dev/null", 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const readers[])(struct str input) = {
        read_director_state, read_cgroups, read_hub_ref, read_hub_token,
        read_status,         read_demo,    read_turns,   read_endpoint,
    };
    if (!*server.url)
        set_up();
    if (size)
        readers[data[0] % COUNT(readers)]((struct str){(const char *)data + 1, size - 1});
    return 0;
}
