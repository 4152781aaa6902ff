/* Network addresses as users write them. */
#pragma once

#include <sys/socket.h>

#include "common/error.h"

enum { ADDRESS_TEXT_BYTES = 64 };

/* Reads HOST:PORT, [IPV6]:PORT, or :PORT for every interface. Blocks while it resolves a name. */
int address_parse(struct sockaddr_storage *address, const char *text, struct error *error);
/* The part of that which asks no resolver. */
int address_check_form(const char *text, struct error *error);

/* Writes what address_parse() reads, and returns `text`. */
const char *address_format(const struct sockaddr_storage *address, char text[ADDRESS_TEXT_BYTES]);

bool address_is_loopback(const struct sockaddr_storage *address);

/* Returns a socket that others of this program may bind beside, or -1. Writes back a port of 0. */
int address_bind_shared(struct sockaddr_storage *address, struct error *error);
/* Fails if any program listens there. Writes back a port of 0 as one that is free. */
int address_check_free(struct sockaddr_storage *address, struct error *error);
