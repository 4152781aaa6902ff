/* The clients' port: sorts each call by its path, and reads what routing needs from its body. */
#pragma once

#include "proto/http_server.h"

/* The server's handler. `context` is the lane. */
void intake_call(struct http_call *call, void *context);
