#include "proto/address.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/str.h"

int address_check_form(const char *text, struct error *error)
{
    const char *colon = strrchr(text, ':');
    char *end = nullptr;
    long port = colon ? strtol(colon + 1, &end, 10) : -1;
    if (port < 0 || port > UINT16_MAX || end == colon + 1 || *end)
        return error_set(error, "'%s' is not HOST:PORT", text);
    return 0;
}

int address_parse(struct sockaddr_storage *address, const char *text, struct error *error)
{
    if (address_check_form(text, error))
        return -1;
    const char *colon = strrchr(text, ':');
    struct str name = {text, (size_t)(colon - text)};
    if (name.len >= 2 && text[0] == '[' && colon[-1] == ']')
        name = (struct str){text + 1, name.len - 2};
    char host[NI_MAXHOST];
    snprintf(host, sizeof host, "%.*s", STR_FMT(name));

    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE}, *found;
    int code = getaddrinfo(name.len ? host : nullptr, colon + 1, &hints, &found);
    if (code)
        return error_set(error, "cannot resolve '%s': %s", host, gai_strerror(code));
    *address = (struct sockaddr_storage){};
    memcpy(address, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return 0;
}

const char *address_format(const struct sockaddr_storage *address, char text[ADDRESS_TEXT_BYTES])
{
    char host[INET6_ADDRSTRLEN] = "?", port[8] = "?";
    getnameinfo((const struct sockaddr *)address, sizeof *address, host, sizeof host, port,
                sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(text, ADDRESS_TEXT_BYTES, address->ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host,
             port);
    return text;
}

bool address_is_loopback(const struct sockaddr_storage *address)
{
    if (address->ss_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static int bind_socket(struct sockaddr_storage *address, int shared, struct error *error)
{
    int descriptor = socket(address->ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
    socklen_t len = sizeof *address;
    if (descriptor >= 0 && !setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) &&
        !setsockopt(descriptor, SOL_SOCKET, SO_REUSEPORT, &shared, sizeof shared) &&
        !bind(descriptor, (struct sockaddr *)address, len) &&
        !getsockname(descriptor, (struct sockaddr *)address, &len))
        return descriptor;

    const char *cause = strerror(errno);
    char text[ADDRESS_TEXT_BYTES];
    if (descriptor >= 0)
        close(descriptor);
    return error_set(error, "cannot listen on %s: %s", address_format(address, text), cause);
}

int address_bind_shared(struct sockaddr_storage *address, struct error *error)
{
    return bind_socket(address, true, error);
}

int address_check_free(struct sockaddr_storage *address, struct error *error)
{
    int descriptor = bind_socket(address, false, error);
    return descriptor < 0 ? -1 : close(descriptor);
}
