/* Joins Jansson, which builds JSON, to our buffers. */
#pragma once

#include <jansson.h>

#include "common/buf.h"

/* Appends `value` compactly and releases it. A failed json_pack()'s nullptr fails `buf`. */
void jwrite_take(struct buf *buf, json_t *value);
