/* warmpath: the operator's commands. */
#include <stdio.h>
#include <string.h>

#include "common/base.h"
#include "router/cli/verbs.h"

static const struct {
    const char *name, *help;
    int (*run)(int argc, char **argv);
} verbs[] = {
    {"up", "start a router and workers on this machine", verb_up},
    {"status", "show a router's workers in a table", verb_status},
    {"doctor", "say what is wrong with a router's fleet, and how to fix it", verb_doctor},
    {"explain", "show where prompts stop sharing a prefix, and what to move", verb_explain},
    {"demo", "prove a cache hit through a running router", verb_demo},
    {"cost", "say when caching pays, and what a trace or log would be billed", verb_cost},
    {"warm", "load a file of prefixes ahead of traffic", verb_warm},
};

int main(int argc, char **argv)
{
    const char *word = argc > 1 ? argv[1] : "";
    setvbuf(stdout, nullptr, _IOLBF, 0);
    for (size_t i = 0; i < COUNT(verbs); i++)
        if (!strcmp(word, verbs[i].name))
            return verbs[i].run(argc - 1, argv + 1);
    if (!strcmp(word, "--version"))
        return puts("warmpath " WARMPATH_VERSION) < 0;

    bool asked = !strcmp(word, "--help") || !strcmp(word, "-h");
    FILE *out = asked ? stdout : stderr;
    if (*word && !asked)
        fprintf(out, "warmpath: unknown command '%s'\n\n", word);
    fputs("Usage: warmpath COMMAND [options]\n\nStarts and inspects Warmpath's routers and "
          "workers.\n\n"
          "Commands:\n",
          out);
    for (size_t i = 0; i < COUNT(verbs); i++)
        fprintf(out, "  %-8s %s\n", verbs[i].name, verbs[i].help);
    fputs("\nEach has its own --help.\n\nExamples:\n  warmpath up\n"
          "  warmpath demo --url http://10.0.0.1:8080\n",
          out);
    return asked ? 0 : 2;
}
