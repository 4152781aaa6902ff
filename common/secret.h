/* Secrets kept in files. */
#pragma once

#include "common/buf.h"

/* Reads a file of one line, without its BOM and surrounding white space. A null path leaves
 * `secret` empty. */
int secret_read(struct buf *secret, const char *path, struct error *error);

/* In a time that does not depend on where they differ. */
bool secret_equal(struct str a, struct str b);
