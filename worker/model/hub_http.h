/* The hub's two requests: what a file is, and its bytes. */
#pragma once

#include "worker/model/path.h"

struct hub_client;

struct hub_file {
    bool absent;
    char commit[NAME_MAX + 1]; /* these two are plain names */
    char etag[NAME_MAX + 1];
    int64_t bytes; /* -1 if the hub does not say */
};

/* `token` may be empty. It goes only to the host of each request's URL, and not to another that a
 * redirect names. Null with `error` set. */
struct hub_client *hub_client_new(struct str token, struct error *error);
void hub_client_free(struct hub_client *client);

/* A file that the repository lacks is `absent`, and no failure. */
int hub_client_describe(struct hub_client *client, const char *url, struct hub_file *file,
                        struct error *error);

/* Appends to `fd`, which was opened with O_APPEND, whatever it lacks of the file. Logs progress
 * under `label`, and tries again when the connection breaks. */
int hub_client_download(struct hub_client *client, const char *url, const struct hub_file *file,
                        const char *label, int fd, struct error *error);
