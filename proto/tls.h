/* TLS by OpenSSL, between buffers. No I/O. */
#pragma once

#include <sys/types.h>

#include "common/buf.h"

/* Certificates and settings, for any thread. */
struct tls_context;

/* Each returns null with `error` set. */
struct tls_context *tls_context_for_server(const char *certificate_path, const char *key_path,
                                           struct error *error);
/* Trusts the certificates in `ca_path`, or with null the system's. */
struct tls_context *tls_context_for_client(const char *ca_path, bool verify, struct error *error);

/* New connections use `newer`, which is consumed. Open ones go on as they were. */
void tls_context_replace(struct tls_context *context, struct tls_context *newer);
void tls_context_free(struct tls_context *context);

/* One connection's state. */
struct tls;

/* A client names the `host` that the certificate must be for; a server passes null. Ciphertext to
 * send is appended to `output`. Null when out of memory. */
struct tls *tls_new(struct tls_context *context, const char *host, struct buf *output);
void tls_free(struct tls *tls);

/* Advances the handshake, and decrypts from `input`. Returns the bytes put in `room`, 0 when it
 * needs more input, UV_EOF after the peer's goodbye, or UV_EPROTO. */
ssize_t tls_read(struct tls *tls, struct str *input, char *room, size_t room_bytes);
bool tls_is_ready(const struct tls *tls);
/* Once it is ready. Failure marks the output as failed. */
void tls_write(struct tls *tls, struct str text);
void tls_say_goodbye(struct tls *tls);

/* Why tls_read() failed, as a static string; null if it has not. */
const char *tls_problem(const struct tls *tls);
