#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "bench/verbs.h"
#include "common/descriptors.h"

static const struct {
    const char *name, *summary;
    int (*run)(int argc, char **argv);
} verbs[] = {
    {"burst", "compare routing rules, or live endpoints, on the built-in workloads", verb_burst},
    {"replay", "compare them on a request trace", verb_replay},
    {"overhead", "measure the router's CPU, latency and memory beside other proxies",
     verb_overhead},
    {"turns", "play a conversation with and without a timestamp on top", verb_turns},
    {"decisions", "time the router's decisions in a large fleet", verb_decisions},
    {"eviction", "compare the hit rates of the worker's eviction policies", verb_eviction},
    {"kernels", "time attention and whole steps on a GPU", verb_kernels},
};

static void print_usage(FILE *out)
{
    fputs("Usage: warmpath-bench VERB [options]\n\n"
          "Measures routing rules, live endpoints and Warmpath's own parts.\n\n"
          "Commands:\n",
          out);
    for (size_t i = 0; i < COUNT(verbs); i++)
        fprintf(out, "  %-10s %s\n", verbs[i].name, verbs[i].summary);
    fputs("\nEach verb takes --help.\n\n"
          "Examples:\n"
          "  warmpath-bench burst\n"
          "  warmpath-bench replay trace.jsonl --target http://localhost:8080\n",
          out);
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    descriptors_raise_limit();
    const char *verb = argc > 1 ? argv[1] : "";
    for (size_t i = 0; i < COUNT(verbs); i++)
        if (!strcmp(verb, verbs[i].name))
            return verbs[i].run(argc - 1, argv + 1);
    if (!strcmp(verb, "--version")) {
        puts("warmpath-bench " WARMPATH_VERSION);
        return 0;
    }
    if (!strcmp(verb, "--help") || !strcmp(verb, "-h")) {
        print_usage(stdout);
        return 0;
    }
    if (*verb)
        fprintf(stderr, "warmpath-bench: there is no verb \"%s\"\n", verb);
    print_usage(stderr);
    return VERB_BAD_USAGE;
}
