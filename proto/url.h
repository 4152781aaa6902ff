/* A server's URL, taken apart by libcurl. */
#pragma once

#include <netinet/in.h>

#include "common/buf.h"

/* Each part is owned, and never null once parsed. */
struct url {
    char *scheme, *user, *password;
    char *host; /* without an IPv6 address's brackets */
    char *port;
    char *path;                     /* without a trailing slash, so perhaps empty */
    char *authority;                /* HOST:PORT, as in a Host header */
    bool secure;                    /* the scheme has an "s" added */
    char address[INET6_ADDRSTRLEN]; /* if the owner sets it, HTTP dials this in place of `host` */
};

/* The scheme must be `scheme`, which a bare HOST:PORT also gets, or its secure form. A message
 * never quotes the URL, which may hold a password. */
int url_parse(struct url *url, const char *text, const char *scheme, const char *default_port,
              struct error *error);
/* An SDK's base URL ends in /v1, which every API's path has too. */
void url_drop_v1(struct url *url);
/* Appends the URL with `path` after its own, and without its user and password. */
void url_put(struct buf *out, const struct url *url, const char *path);
void url_free(struct url *url);
