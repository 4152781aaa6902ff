#include "worker/model/hub_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <unistd.h>

#include "common/buf.h"
#include "common/log.h"

static int fail(const char *verb, const struct path *path, struct error *error)
{
    return error_set(error, "cannot %s %s: %s", verb, path->text, strerror(errno));
}

/* Returns the descriptor, or -1. */
static int create(const struct path *path, struct error *error)
{
    if (path_make_parents(path, error))
        return -1;
    int fd = open(path->text, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    return fd < 0 ? fail("create", path, error) : fd;
}

static int publish(int fd, const struct path *partial, const struct path *path, struct error *error)
{
    return fsync(fd) || rename(partial->text, path->text) ? fail("write", path, error) : 0;
}

static bool has_sha256(int fd, const char *expected)
{
    unsigned char block[64 * KIB], digest[SHA256_DIGEST_LENGTH] = {};
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    if (context && EVP_DigestInit(context, EVP_sha256())) {
        ssize_t len;
        for (off_t offset = 0; (len = pread(fd, block, sizeof block, offset)) > 0; offset += len)
            EVP_DigestUpdate(context, block, (size_t)len);
        EVP_DigestFinal(context, digest, nullptr);
    }
    EVP_MD_CTX_free(context);

    char hex[2 * sizeof digest + 1];
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    return !strcmp(hex, expected);
}

static int download(struct hub_client *client, const char *url, const struct hub_file *file,
                    const char *label, const struct path *blob, struct error *error)
{
    struct path partial;
    if (path_format(&partial, error, "%s.incomplete", blob->text))
        return -1;
    int fd = create(&partial, error);
    if (fd < 0)
        return -1;
    int result = hub_client_download(client, url, file, label, fd, error);
    /* A large file's ETag is its SHA-256. */
    if (!result && strlen(file->etag) == 2 * SHA256_DIGEST_LENGTH && !has_sha256(fd, file->etag)) {
        unlink(partial.text);
        result = error_set(error, "the download's SHA-256 is wrong, so it was deleted; try again");
    }
    if (!result)
        result = publish(fd, &partial, blob, error);
    close(fd);
    return result;
}

static int download_once(const struct hub_cache *cache, struct hub_client *client, const char *url,
                         const struct hub_file *file, const struct path *blob, struct error *error)
{
    const char *label = strrchr(url, '/') + 1;
    struct path lock;
    if (path_format(&lock, error, "%s/%s.lock", cache->locks.text, file->etag))
        return -1;
    int fd = create(&lock, error);
    if (fd < 0)
        return -1;
    int result = 0;
    if (flock(fd, LOCK_EX | LOCK_NB)) {
        if (file->bytes >= (int64_t)MIB)
            log_info("waiting for another process to download %s", label);
        result = flock(fd, LOCK_EX) ? fail("lock", &lock, error) : 0;
    }
    if (!result && !path_exists(blob))
        result = download(client, url, file, label, blob, error);
    close(fd);
    return result;
}

int hub_cache_fetch(const struct hub_cache *cache, struct hub_client *client, const char *url,
                    const struct hub_file *file, const struct path *link, struct error *error)
{
    struct path blob, target;
    if (path_format(&blob, error, "%s/blobs/%s", cache->repository.text, file->etag) ||
        path_format(&target, error, "../../blobs/%s", file->etag) ||
        (!path_exists(&blob) && download_once(cache, client, url, file, &blob, error)) ||
        path_make_parents(link, error))
        return -1;
    return symlink(target.text, link->text) && errno != EEXIST ? fail("link", link, error) : 0;
}

bool hub_cache_read_ref(const struct hub_cache *cache, const char *revision,
                        char commit[NAME_MAX + 1])
{
    struct path path;
    struct buf text = {};
    struct error ignored;
    bool found = !path_format(&path, &ignored, "%s/refs/%s", cache->repository.text, revision) &&
                 !buf_read_file(&text, path.text, &ignored) &&
                 path_is_plain_name(str_trim(buf_str(&text)));
    if (found)
        snprintf(commit, NAME_MAX + 1, "%.*s", STR_FMT(str_trim(buf_str(&text))));
    buf_free(&text);
    return found;
}

int hub_cache_write(const struct path *path, const char *text, struct error *error)
{
    /* Not the process id: containers that share a volume often have the same one. */
    uint64_t unique;
    struct path partial;
    if (getentropy(&unique, sizeof unique))
        return fail("write", path, error);
    if (path_format(&partial, error, "%s.%jx.incomplete", path->text, (uintmax_t)unique))
        return -1;
    int fd = create(&partial, error);
    if (fd < 0)
        return -1;
    int result = dprintf(fd, "%s", text) < 0 ? fail("write", path, error)
                                             : publish(fd, &partial, path, error);
    close(fd);
    if (result)
        unlink(partial.text);
    return result;
}
