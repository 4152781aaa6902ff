#include "router/cli/children.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/str.h"

constexpr int64_t WATCH_US = 50 * MILLISECOND_US;
constexpr int64_t GRACE_US = 5 * SECOND_US;

static volatile sig_atomic_t interrupted;

static void on_signal(int number)
{
    interrupted = number;
}

void children_catch_signals(void)
{
    const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT(numbers); i++)
        sigaction(numbers[i], &(struct sigaction){.sa_handler = on_signal}, nullptr);
}

bool children_interrupted(void)
{
    return interrupted;
}

[[noreturn]] static void become(const char *path, const char *const *argv, pid_t parent)
{
    /* In a session of its own, Ctrl-C reaches it only through us, in order. */
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(1);

    /* These were meant for our options, and it would refuse those that it does not know. */
    char **kept = environ;
    for (char **variable = environ; *variable; variable++)
        if (!str_starts(str_from(*variable), "WARMPATH_"))
            *kept++ = *variable;
    *kept = nullptr;

    execv(path, (char *const *)argv);
    fprintf(stderr, "warmpath: cannot run %s: %s\n", path, strerror(errno));
    _exit(127);
}

int children_start(struct children *children, const char *const *argv, struct error *error)
{
    char self[PATH_MAX], path[PATH_MAX + NAME_MAX];
    if (!realpath("/proc/self/exe", self))
        return error_set(error, "cannot find this program's folder: %s", strerror(errno));
    snprintf(path, sizeof path, "%s/%s", dirname(self), argv[0]);

    pid_t parent = getpid(), pid = fork();
    if (pid < 0)
        return error_set(error, "cannot start %s: %s", argv[0], strerror(errno));
    if (!pid)
        become(path, argv, parent);
    children->items[children->count++] = (struct child){pid, argv[0]};
    return 0;
}

/* Returns whether it has just been found to have ended. */
static bool reap(struct child *child, int *status)
{
    if (!child->pid || waitpid(child->pid, status, WNOHANG) != child->pid)
        return false;
    child->pid = 0;
    return true;
}

int children_watch(struct children *children, struct error *error)
{
    usleep(WATCH_US);
    if (interrupted)
        return error_set(error, "interrupted");
    for (size_t i = 0; i < children->count; i++) {
        int status;
        if (reap(&children->items[i], &status))
            return error_set(error, "%s has stopped, %s %d", children->items[i].program,
                             WIFEXITED(status) ? "with status" : "on signal",
                             WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
    }
    return 0;
}

void children_stop(struct children *children)
{
    int64_t deadline_us = clock_now_us() + GRACE_US;
    /* The last started goes first, so that the router does not see its workers vanish. */
    for (; children->count; children->count--) {
        struct child *child = &children->items[children->count - 1];
        if (child->pid)
            kill(child->pid, SIGTERM);
        while (child->pid && !reap(child, nullptr)) {
            if (clock_now_us() > deadline_us)
                kill(child->pid, SIGKILL);
            usleep(WATCH_US / 10);
        }
    }
}
