/* The router's secrets, as read from their files at one moment.
 *
 * Never changed once read: a reload makes a new set, and each thread lets go of the old one. */
#pragma once

#include <stdatomic.h>

#include "proto/http.h"
#include "router/config.h"

enum { CREDENTIAL_DIGEST_BYTES = 32 };

struct api_key {
    uint8_t digest[CREDENTIAL_DIGEST_BYTES];
    struct str tenant;
    uint64_t tenant_id;
    size_t line;
};

struct credentials {
    atomic_size_t holders;
    struct buf worker_key_header; /* a whole line, or empty */
    struct buf admin_token, salt_secret;
    bool has_several_tenants;
    struct api_key *keys; /* sorted by digest; none without --api-keys */
    size_t key_count;
    struct buf keys_text;
};

/* Null with `error` set, which never quotes a secret. */
struct credentials *credentials_read(const struct config *config, struct error *error);
struct credentials *credentials_hold(struct credentials *credentials);
void credentials_release(struct credentials *credentials);

/* Reads `keys_text`: lines of KEY TENANT. */
int credentials_parse_keys(struct credentials *credentials, struct error *error);

/* The key that a request carries as a bearer token or in x-api-key; null if it has no known one. */
const struct api_key *credentials_find_key(const struct credentials *credentials,
                                           const struct http_head *head);
