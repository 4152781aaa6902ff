#include "bench/overhead/proxy.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/output.h"
#include "common/clock.h"
#include "common/printable.h"
#include "proto/address.h"

#define NGINX "/usr/sbin/nginx"
enum { QUOTED_OUTPUT_BYTES = 300 };

struct proxy proxy_warmpath(void)
{
    return (struct proxy){.name = "warmpath",
                          .command =
                              "\"$PROGRAMS/warmpath-router\" --threads 1 --listen 127.0.0.1:$PORT "
                              "--admin 127.0.0.1:$SPARE_PORT $(printf -- '--worker %s ' $WORKERS)"};
}

/* With glibc's own thresholds it gives freed bodies back to the kernel in some runs and not in
 * others, and faulting them in again can double its CPU. The router sets the same ones. */
struct proxy proxy_nginx(void)
{
    return (struct proxy){"nginx",
                          "MALLOC_MMAP_THRESHOLD_=16777216 MALLOC_TRIM_THRESHOLD_=67108864 " NGINX
                          " -p . -e stderr -c nginx.conf",
                          .is_nginx = true};
}

bool proxy_nginx_is_installed(void)
{
    return !access(NGINX, X_OK);
}

static const char *file_path(const struct proxy *proxy, const char *name, struct buf *path)
{
    buf_printf(path, "%s/%s", proxy->folder, name);
    return buf_cstr(path);
}

/* As one would tune it for streams: no log, no buffering either way, connections kept. */
static int write_nginx_conf(const struct proxy *proxy, const struct stub *stub, struct error *error)
{
    struct buf text = {}, path = {};
    buf_printf(&text,
               "daemon off; pid nginx.pid; worker_processes 1;\n"
               "events { worker_connections 65536; }\n"
               "http {\n"
               "  access_log off; keepalive_requests 1000000000; keepalive_timeout 600s;\n"
               "  client_max_body_size 0; client_body_buffer_size 256k;\n"
               "  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;\n"
               "  uwsgi_temp_path temp; scgi_temp_path temp;\n"
               "  upstream workers {\n"
               "    keepalive 256; keepalive_requests 1000000000;\n");
    for (size_t i = 0; i < STUB_WORKERS; i++)
        buf_printf(&text, "    server 127.0.0.1:%u;\n", stub->ports[i]);
    buf_printf(&text,
               "  }\n"
               "  server {\n"
               "    listen 127.0.0.1:%u backlog=4096;\n"
               "    location / {\n"
               "      proxy_pass http://workers; proxy_http_version 1.1;\n"
               "      proxy_set_header Connection \"\"; proxy_read_timeout 600s;\n"
               "      proxy_buffering off; proxy_request_buffering off;\n"
               "    }\n"
               "  }\n"
               "}\n",
               proxy->port);
    int result = output_write(file_path(proxy, "nginx.conf", &path), &text, error);
    buf_free(&path);
    return result;
}

static int find_port(uint16_t *port, struct error *error)
{
    struct sockaddr_storage address;
    if (address_parse(&address, "127.0.0.1:0", error) || address_check_free(&address, error))
        return -1;
    *port = ntohs(((struct sockaddr_in *)&address)->sin_port);
    return 0;
}

cpu_set_t proxy_set_cores_aside(void)
{
    cpu_set_t others, own;
    CPU_ZERO(&others);
    CPU_ZERO(&own);
    if (sched_getaffinity(0, sizeof others, &others) || CPU_COUNT(&others) < 2)
        return others;
    int first = 0;
    while (!CPU_ISSET(first, &others))
        first++;
    CPU_SET(first, &own);
    CPU_CLR(first, &others);
    sched_setaffinity(0, sizeof own, &own);
    return others;
}

[[noreturn]] static void become(const struct proxy *proxy, const char *script, const char *programs,
                                const cpu_set_t *cores)
{
    setsid();
    sched_setaffinity(0, sizeof *cores, cores);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    signal(SIGPIPE, SIG_DFL);
    int log = chdir(proxy->folder) ? -1 : open("log", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (log >= 0 && dup2(log, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0)
        execl("/bin/sh", "sh", "-c", script, "sh", programs, nullptr);
    _exit(127);
}

int proxy_start(struct proxy *proxy, const struct stub *stub, const cpu_set_t *cores,
                struct error *error)
{
    char self[PATH_MAX];
    snprintf(proxy->folder, sizeof proxy->folder, "%s/warmpath-bench-XXXXXX",
             getenv("TMPDIR") ? getenv("TMPDIR") : P_tmpdir);
    if (!realpath("/proc/self/exe", self) || !mkdtemp(proxy->folder)) {
        *proxy->folder = '\0';
        return error_set(error, "cannot make a scratch folder: %s", strerror(errno));
    }
    if (find_port(&proxy->port, error) || find_port(&proxy->spare_port, error) ||
        (proxy->is_nginx && write_nginx_conf(proxy, stub, error)))
        return -1;

    /* Our own WARMPATH_* variables would be refused by the router. */
    struct buf script = {};
    buf_printf(&script,
               "unset $(env | grep -o '^WARMPATH_[A-Z_]*')\n"
               "export PROGRAMS=\"$1\" PORT=%u SPARE_PORT=%u WORKERS='",
               proxy->port, proxy->spare_port);
    for (size_t i = 0; i < STUB_WORKERS; i++)
        buf_printf(&script, "%shttp://127.0.0.1:%u", i ? " " : "", stub->ports[i]);
    buf_printf(&script, "'\nexec env %s", proxy->command);
    pid_t pid = script.failed ? -1 : fork();
    if (!pid)
        become(proxy, buf_cstr(&script), dirname(self), cores);
    buf_free(&script);
    proxy->pid = MAX(pid, 0);
    return pid < 0 ? error_set(error, "cannot start it: %s", strerror(errno)) : 0;
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *)
{
    return remove(path);
}

void proxy_stop(struct proxy *proxy)
{
    if (proxy->pid) {
        /* The first covers a child that has not yet made its group. */
        kill(proxy->pid, SIGKILL);
        kill(-proxy->pid, SIGKILL);
        waitpid(proxy->pid, nullptr, 0);
    }
    if (*proxy->folder)
        nftw(proxy->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    proxy->pid = 0;
    *proxy->folder = '\0';
}

int proxy_check(const struct proxy *proxy, struct error *error)
{
    /* It is left unreaped, so that its number is still ours when proxy_stop() signals it. */
    siginfo_t end = {};
    if (waitid(P_PID, (id_t)proxy->pid, &end, WEXITED | WNOHANG | WNOWAIT) || !end.si_pid)
        return 0;
    struct buf path = {}, log = {};
    char quoted[QUOTED_OUTPUT_BYTES + 1];
    buf_read_file(&log, file_path(proxy, "log", &path), error);
    struct str tail = str_skip(buf_str(&log), log.len - MIN(log.len, (size_t)QUOTED_OUTPUT_BYTES));
    error_set(error, "it ended %s %d: %s", end.si_code == CLD_EXITED ? "with status" : "on signal",
              end.si_status, printable_copy(quoted, sizeof quoted, str_trim(tail)));
    buf_free(&log);
    buf_free(&path);
    return -1;
}

static double resident_bytes(pid_t pid)
{
    char path[64];
    struct buf text = {};
    struct error ignored;
    snprintf(path, sizeof path, "/proc/%d/statm", pid);
    buf_read_file(&text, path, &ignored);
    const char *second_field = strchr(buf_cstr(&text), ' ');
    double pages = second_field ? strtod(second_field, nullptr) : 0;
    buf_free(&text);
    return pages * (double)sysconf(_SC_PAGESIZE);
}

struct proxy_usage proxy_read_usage(const struct proxy *proxy)
{
    struct proxy_usage usage = {};
    DIR *processes = opendir("/proc");
    for (struct dirent *entry; processes && (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, nullptr, 10);
        clockid_t clock;
        struct timespec used;
        if (pid <= 0 || getsid(pid) != proxy->pid || clock_getcpuclockid(pid, &clock) ||
            clock_gettime(clock, &used))
            continue;
        usage.cpu_us += (double)used.tv_sec * SECOND_US + (double)used.tv_nsec / 1000;
        usage.resident_bytes += resident_bytes(pid);
    }
    if (processes)
        closedir(processes);
    return usage;
}
