#include "router/upstream/headers.h"

#include "common/hex.h"
#include "common/random.h"
#include "proto/api.h"
#include "router/upstream/kinds.h"

void headers_put_request_id(struct buf *out, const struct http_head *request, uint64_t *random)
{
    struct str id = http_header_value(request, "x-request-id");
    char made[32];
    if (!id.len) {
        hex_write(made, 16, random_next(random));
        hex_write(made + 16, 16, random_next(random));
        id = (struct str){made, sizeof made};
    }
    buf_put(out, STR("x-request-id: "));
    buf_put(out, id);
    buf_put(out, STR("\r\n"));
}

void headers_put_tenant(struct buf *out, uint64_t tenant_id)
{
    buf_put(out, STR(API_TENANT_HEADER ": "));
    buf_put_decimal(out, tenant_id);
    buf_put(out, STR("\r\n"));
}

static bool is_one_of(struct str name, const struct str *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (str_equal(name, names[i]))
            return true;
    return false;
}

/* Ours to write, or about one connection only (RFC 9110, section 7.6.1). */
static bool stops_here(struct str name, struct str connection_options)
{
    const struct str names[] = {
        STR("connection"),   STR("keep-alive"),      STR("te"),
        STR("trailer"),      STR("upgrade"),         STR("transfer-encoding"),
        STR("expect"),       STR("content-length"),  STR("host"),
        STR("x-request-id"), STR("accept-encoding"), STR(UPSTREAM_RANK_HEADER),
    };
    while (connection_options.len) {
        struct str option = str_trim(str_cut(&connection_options, ','));
        if (option.len == name.len && !strncasecmp(option.data, name.data, name.len))
            return true;
    }
    return is_one_of(name, names, COUNT(names)) || str_starts(name, "x-warmpath-") ||
           str_starts(name, "proxy-");
}

/* Accept-Encoding stops here so that a reply's tokens and usage stay readable. */
void headers_put_passing(struct buf *out, const struct http_head *head, bool keep_credentials)
{
    const struct str credentials[] = {STR("authorization"), STR("x-api-key")};
    struct str options = http_header_value(head, "connection"), fields = head->fields;
    struct http_header header;
    while (http_next_header(&fields, &header)) {
        if (!stops_here(header.name, options) &&
            (keep_credentials || !is_one_of(header.name, credentials, COUNT(credentials))))
            buf_append(out, header.name.data, (size_t)(fields.data - header.name.data));
    }
}
