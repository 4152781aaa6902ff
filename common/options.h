/* A program's settings from one table.
 *
 * Each is a flag (`--drain-delay 2s`), a variable (`WARMPATH_DRAIN_DELAY`) and a key in the YAML
 * file that `--config` names (`drain-delay`); they win in that order. `--help`, `--version` and
 * `--config` are built in. */
#pragma once

#include "common/error.h"

enum option_type {
    OPTION_TEXT,     /* const char *, null if unset */
    OPTION_LIST,     /* struct option_list: repeats; comma-separated in a variable */
    OPTION_BOOL,     /* bool: `--name` or `--name=false` */
    OPTION_INT,      /* int64_t within [min, max] */
    OPTION_REAL,     /* double within [min, max] */
    OPTION_DURATION, /* int64_t microseconds, at least min, written with a unit */
    OPTION_CHOICE,   /* int, an index into `choices` */
};

struct option_list {
    const char **items;
    size_t count;
};

struct option_spec {
    const char *name;
    enum option_type type;
    void *value;
    const char *argument; /* its name in the help, such as "URL" */
    const char *initial;  /* the default, as a user would write it; null leaves `value` alone */
    const char *help;
    int64_t min, max;
    const char *const *choices; /* ends in null */
};

struct options {
    const char *usage;   /* such as "warmpath-router [options]" */
    const char *summary; /* printed before the options */
    const char *examples;
    const struct option_spec *specs;
    size_t count;
    struct option_list *operands; /* takes arguments that are not flags; null refuses them */
    /* For a client that runs beside a server: variables that it does not know, and WARMPATH_CONFIG,
     * are the server's. */
    bool shares_variables;
    const char *config_path;  /* out: the file that was read, or null */
    struct option_list owned; /* the parser's own: memory that values point into */
};

enum options_result { OPTIONS_RUN, OPTIONS_ANSWERED, OPTIONS_BAD };

/* Skips argv[0]. OPTIONS_ANSWERED means that the help or the version was printed. */
enum options_result options_parse(struct options *options, int argc, char **argv,
                                  struct error *error);

/* For main(): returns only when the program should run, and otherwise exits with 0 or 2. */
void options_parse_or_exit(struct options *options, int argc, char **argv);

/* Ends the life of text and list values. */
void options_free(struct options *options);
