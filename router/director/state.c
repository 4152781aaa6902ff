#include "router/director/state.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#include <xxhash.h>

#define MAGIC "warmpath-director state\n"

/* Of the file, the entries and flows_hash_*(): raise it when any of them changes. */
enum { LAYOUT = 1 };

/* The table's entries follow it, all in the host's byte order. */
struct head {
    char magic[sizeof MAGIC - 1];
    uint64_t checksum; /* of the head with this as 0, and the entries */
    struct fit {
        uint64_t layout, home_mask, port;
        struct ip_address vip;
    } fit;
    uint64_t secrets[FLOWS_SECRETS], listings;
    struct {
        uint64_t last_listing;
        struct ip_address ip;
        struct mac mac;
        uint16_t padding;
    } backends[FLOWS_BACKENDS];
};

static struct fit fit_of(const struct site *site, const struct flows *flows)
{
    return (struct fit){LAYOUT, flows->home_mask, site->port, site->vip};
}

static size_t table_bytes(const struct flows *flows)
{
    return (flows->home_mask + 1) * sizeof *flows->entries;
}

static uint64_t checksum_of(struct head head, const struct flows *flows)
{
    head.checksum = 0;
    return XXH3_64bits_withSeed((void *)flows->entries, table_bytes(flows),
                                XXH3_64bits(&head, sizeof head));
}

/* A backend counts as listed while its number equals the roster's, which must not wrap or catch up
 * with one. */
static bool listings_are_past(const struct head *head)
{
    for (size_t i = 0; i < FLOWS_BACKENDS; i++)
        if (head->backends[i].last_listing > head->listings)
            return false;
    return head->listings <= INT64_MAX;
}

static int claim_file(int file, struct error *error)
{
    if (flock(file, LOCK_EX | LOCK_NB))
        return error_set(error, "%s",
                         errno == EWOULDBLOCK ? "another director is using it" : strerror(errno));
    char start[sizeof MAGIC - 1];
    ssize_t len = pread(file, start, sizeof start, 0);
    if (len < 0)
        return error_set(error, "%s", strerror(errno));
    if (memcmp(start, MAGIC, (size_t)len) != 0)
        return error_set(error, "it holds something else; name a new file");
    return 0;
}

int state_open(const char *path, struct error *error)
{
    /* Private, since it holds the table's secrets. */
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0)
        return error_set(error, "%s: %s", path, strerror(errno));
    if (!claim_file(file, error))
        return file;
    close(file);
    return error_wrap(error, "%s", path);
}

static int load(int file, const struct site *site, struct flows *flows, struct roster *roster,
                struct error *error)
{
    struct head head;
    const struct fit fit = fit_of(site, flows);
    const size_t bytes = table_bytes(flows);
    ssize_t len = pread(file, &head, sizeof head, 0);
    if (!len)
        return 0;
    if (len == sizeof head && memcmp(&head.fit, &fit, sizeof fit) != 0)
        return error_set(error, "it was written for another --vip, --flows or version");
    if (len != sizeof head ||
        pread(file, (void *)flows->entries, bytes, sizeof head) != (ssize_t)bytes ||
        head.checksum != checksum_of(head, flows) || !listings_are_past(&head)) {
        memset((void *)flows->entries, 0, bytes);
        return error_set(error, "it is damaged or cut short");
    }
    memcpy(flows->secrets, head.secrets, sizeof head.secrets);
    roster->listings = head.listings;
    /* Without has_mac: a backend gets new flows only once it has been heard again. */
    for (size_t i = 0; i < FLOWS_BACKENDS; i++)
        roster->backends[i] = (struct backend){.ip = head.backends[i].ip,
                                               .mac = head.backends[i].mac,
                                               .last_listing = head.backends[i].last_listing};
    return 0;
}

int state_take(int file, const struct site *site, struct flows *flows, struct roster *roster,
               struct error *error)
{
    int result = load(file, site, flows, roster, error);
    if (ftruncate(file, 0))
        return error_set(error, "cannot empty it: %s", strerror(errno));
    return result;
}

static bool writes(int file, const void *data, size_t len, off_t offset)
{
    errno = ENOSPC; /* what a short write means */
    return pwrite(file, data, len, offset) == (ssize_t)len;
}

int state_put(int file, const struct site *site, const struct flows *flows,
              const struct roster *roster, struct error *error)
{
    struct head head = {.fit = fit_of(site, flows), .listings = roster->listings};
    memcpy(head.magic, MAGIC, sizeof head.magic);
    memcpy(head.secrets, flows->secrets, sizeof head.secrets);
    for (size_t i = 0; i < FLOWS_BACKENDS; i++) {
        head.backends[i].last_listing = roster->backends[i].last_listing;
        head.backends[i].ip = roster->backends[i].ip;
        head.backends[i].mac = roster->backends[i].mac;
    }
    head.checksum = checksum_of(head, flows);
    if (!writes(file, &head, sizeof head, 0) ||
        !writes(file, (void *)flows->entries, table_bytes(flows), sizeof head))
        return error_set(error, "cannot write it: %s", strerror(errno));
    return 0;
}
