/* Joins Jansson, which builds JSON, to our buffers. */
#pragma once

#include <jansson.h>

#include "common/buf.h"

/* Appends `value` compactly and releases it. Null, a failed json_pack(), marks `buf` as failed. */
void jwrite_take(struct buf *buf, json_t *value);
