/* Which headers cross the router, in each direction. No I/O. */
#pragma once

#include "proto/http.h"

/* Appends the line with the client's x-request-id, or with a new one. */
void headers_put_request_id(struct buf *out, const struct http_head *request, uint64_t *random);

/* Appends the headers of a request or a reply that go on to the other side. */
void headers_put_passing(struct buf *out, const struct http_head *head, bool keep_credentials);
