/* Which headers cross the router, in each direction. No I/O. */
#pragma once

#include "proto/http.h"

/* Appends the line with the client's x-request-id, or with a new one. */
void headers_put_request_id(struct buf *out, const struct http_head *request, uint64_t *random);

/* Tells our worker whose quota of retained cache to use. A salt cannot: its client may vary it. */
void headers_put_tenant(struct buf *out, uint64_t tenant_id);

/* Appends the headers of a request or a reply that go on to the other side. */
void headers_put_passing(struct buf *out, const struct http_head *head, bool keep_credentials);
