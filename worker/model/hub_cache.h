/* One repository's part of the Hugging Face cache, laid out as `huggingface_hub` does:
 *
 *   models--OWNER--NAME/blobs/ETAG                  a file's bytes, only ever complete
 *   models--OWNER--NAME/snapshots/COMMIT/FILE       a link to its blob
 *   models--OWNER--NAME/.no_exist/COMMIT/FILE       empty: the commit has no such file
 *   models--OWNER--NAME/refs/REVISION               a commit's hash
 *   .locks/models--OWNER--NAME/ETAG.lock            flock()ed by whoever fetches that blob */
#pragma once

#include "worker/model/hub_http.h"

struct hub_cache {
    struct path repository, locks;
};

/* Downloads the blob unless it is there, and links `link`, a path inside a snapshot, to it. */
int hub_cache_fetch(const struct hub_cache *cache, struct hub_client *client, const char *url,
                    const struct hub_file *file, const struct path *link, struct error *error);

/* False if the cache has never seen that revision. */
bool hub_cache_read_ref(const struct hub_cache *cache, const char *revision,
                        char commit[NAME_MAX + 1]);

/* Replaces a small file in one step. */
int hub_cache_write(const struct path *path, const char *text, struct error *error);
