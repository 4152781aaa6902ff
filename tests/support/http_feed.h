/* Runs bytes through the HTTP parser in two reads. */
#pragma once

#include "proto/http.h"

/* Returns the status of a refusal, or 0. Appends each whole message to `seen` as
 * "TARGET-OR-STATUS|FIELDS|BODY;". */
int http_feed(llhttp_type_t type, struct str wire, size_t cut, struct buf *seen);
