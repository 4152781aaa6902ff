/* The admin port's page. It is one document, holds no data, and may load nothing but this port's
 * JSON. */
#pragma once

#include "common/buf.h"

void dashboard_put(struct buf *headers, struct buf *body);
