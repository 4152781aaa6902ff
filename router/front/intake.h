/* The clients' port: sorts each call by its path, and reads what routing needs from its body. */
#pragma once

#include "proto/http_server.h"

/* The server's handlers; `context` is the lane. A stranger is refused before its body is read. */
bool intake_admit(struct http_call *call, void *context);
void intake_call(struct http_call *call, void *context);
