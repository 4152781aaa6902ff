/* Finds a model's folder, and fetches it from the Hugging Face hub if need be. */
#pragma once

#include "common/buf.h"

/* `name` is a folder, or a hub name: OWNER/NAME or OWNER/NAME@REVISION. Appends the folder's path
 * to `folder`. Logs a download's progress, and blocks until it ends: call it before starting
 * threads.
 *
 * Shares its cache with `huggingface_hub`, and reads the same variables: HF_HOME, HF_HUB_CACHE,
 * XDG_CACHE_HOME, HF_ENDPOINT, HF_TOKEN, HF_TOKEN_PATH and HF_HUB_OFFLINE. */
int hub_resolve(const char *name, struct buf *folder, struct error *error);
