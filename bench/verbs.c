#include "bench/verbs.h"

#include <string.h>

void verb_complain(const struct error *error)
{
    fprintf(stderr, "warmpath-bench: %s\n", error->message);
}

int verb_select(const struct option_list *list, const char *const *names, const char *flag,
                bool *selected, struct error *error)
{
    for (size_t i = 0; names[i]; i++)
        selected[i] = !list->count;
    for (size_t item = 0; item < list->count; item++) {
        size_t i = 0;
        while (names[i] && strcmp(names[i], list->items[item]) != 0)
            i++;
        if (!names[i])
            return error_set(error, "--%s: there is no \"%s\"; --help lists them", flag,
                             list->items[item]);
        selected[i] = true;
    }
    return 0;
}
