/* Prefixes to load ahead of traffic: a file of bodies (proto/body_log.h), each changed to ask for
 * next to no output. */
#pragma once

#include "proto/api.h"
#include "router/front/credentials.h"

struct warm_prefix {
    size_t line;
    enum api api;
    struct buf body, model;
    struct buf tenant; /* empty if it is for all */
};

/* Never changed once read, and used by one thread. */
struct warm_file {
    size_t holders;
    struct warm_prefix *prefixes;
    size_t count;
};

/* Each returns null with an error that names the bad line. */
struct warm_file *warm_file_load(const char *path, struct error *error);
struct warm_file *warm_file_parse(struct str text, struct error *error);
struct warm_file *warm_file_hold(struct warm_file *file);
void warm_file_release(struct warm_file *file);

/* Fails at the first line whose tenant has no key. With null `credentials` any tenant will do. */
int warm_file_check_tenants(const struct warm_file *file, const struct credentials *credentials,
                            struct error *error);

/* Goes through a file in order, and through each prefix's tenants, which have a cache each. */
struct warm_walk {
    const struct warm_prefix *prefix;
    const struct api_key *caller; /* one of that tenant's keys; null without tenants */

    const struct warm_file *file;
    const struct api_key **callers;
    size_t caller_count, next_prefix, next_caller;
};

/* Borrows both; `credentials` is null without tenants. Returns 0, or -1 when out of memory. */
int warm_walk_begin(struct warm_walk *walk, const struct warm_file *file,
                    const struct credentials *credentials);
/* Sets `prefix` and `caller`. False at the end. */
bool warm_walk_next(struct warm_walk *walk);
void warm_walk_end(struct warm_walk *walk);
