/* A file that the user asked for. It is checked before a long run, and written after it. */
#pragma once

#include "common/buf.h"

/* Fails if `path`, which may be null, cannot be written. Leaves what it holds alone. */
int output_check(const char *path, struct error *error);

/* Replaces the file, and frees `content`. */
int output_write(const char *path, struct buf *content, struct error *error);
