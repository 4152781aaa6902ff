/* Unicode normalisation form C, with a way back to offsets in the original. */
#pragma once

#include "common/buf.h"

/* Zeroed at first, and reusable. */
struct nfc {
    struct buf text;
    struct buf edits;         /* the clusters that changed */
    struct buf codes, sorted; /* one cluster's code points */
};

/* Sets `*normal`, which is `text` itself or is borrowed until the next call. `text` is valid UTF-8.
 * Returns -1 when out of memory. */
int nfc_apply(struct nfc *nfc, struct str text, struct str *normal);
/* Turns rising offsets in the last result into offsets in its original. */
void nfc_restore_offsets(const struct nfc *nfc, uint32_t *offsets, size_t count);
void nfc_free(struct nfc *nfc);
