#include "worker/model/hub.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/log.h"
#include "worker/model/checkpoint.h"
#include "worker/model/config.h"
#include "worker/model/hub_cache.h"

enum { COMMIT_DIGITS = 40 };

struct hub {
    const char *revision;
    struct path url; /* up to the revision */
    struct hub_cache cache;
    struct hub_client *client; /* null when working from the cache alone */
    char commit[NAME_MAX + 1];
    struct path snapshot;
};

/* Null when unset or empty. */
static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : nullptr;
}

static bool is_offline(void)
{
    struct str value = str_from(variable("HF_HUB_OFFLINE") ?: variable("TRANSFORMERS_OFFLINE"));
    return str_is(value, "1") || str_is_nocase(value, "true") || str_is_nocase(value, "yes") ||
           str_is_nocase(value, "on");
}

/* The path that the variable `name` holds, or else `leaf` in the Hugging Face home folder. */
static int locate(struct path *path, const char *name, const char *leaf, struct error *error)
{
    const char *base = variable(name), *middle = "";
    if (base)
        leaf = "";
    else
        base = variable("HF_HOME");
    if (!base) {
        base = variable("XDG_CACHE_HOME") ?: "~/.cache";
        middle = "/huggingface";
    }
    const char *home = str_starts(str_from(base), "~/") ? variable("HOME") : "";
    if (!home)
        return error_set(error, "neither HF_HOME nor HOME is set, so there is no cache to use");
    return path_format(path, error, "%s%s%s%s", home, base + (*home != '\0'), middle, leaf);
}

static struct hub_client *connect_with_token(struct error *error)
{
    struct str token = str_from(variable("HF_TOKEN") ?: variable("HUGGING_FACE_HUB_TOKEN"));
    struct buf file = {};
    struct path path;
    if (!token.len && !locate(&path, "HF_TOKEN_PATH", "/token", error) &&
        !buf_read_file(&file, path.text, error))
        token = buf_str(&file);
    token = str_trim(str_skip(token, str_starts(token, "\xef\xbb\xbf") ? 3 : 0));

    struct hub_client *client = nullptr;
    if (str_contains(token, "\n") || str_contains(token, "\r"))
        error_set(error, "the Hugging Face token has more than one line");
    else
        client = hub_client_new(token, error);
    buf_free(&file);
    return client;
}

static int parse_name(struct hub *hub, const char *name, struct error *error)
{
    const char *at = strchr(name, '@');
    struct str model = {name, at ? (size_t)(at - name) : strlen(name)};
    struct str owner = str_cut(&model, '/');
    hub->revision = at ? at + 1 : "main";
    if (!path_is_plain_name(owner) || !path_is_plain_name(model) ||
        !path_is_plain_name(str_from(hub->revision)))
        return error_set(error,
                         "neither a folder nor a hub name (OWNER/NAME or OWNER/NAME@REVISION)");

    struct str endpoint = str_from(variable("HF_ENDPOINT") ?: "https://huggingface.co");
    while (endpoint.len && endpoint.data[endpoint.len - 1] == '/')
        endpoint.len--;
    struct path root, leaf;
    const char *root_variable = variable("HF_HUB_CACHE") ? "HF_HUB_CACHE" : "HUGGINGFACE_HUB_CACHE";
    if (locate(&root, root_variable, "/hub", error) ||
        path_format(&leaf, error, "models--%.*s--%.*s", STR_FMT(owner), STR_FMT(model)) ||
        path_format(&hub->cache.repository, error, "%s/%s", root.text, leaf.text) ||
        path_format(&hub->cache.locks, error, "%s/.locks/%s", root.text, leaf.text))
        return -1;
    return path_format(&hub->url, error, "%.*s/%.*s/%.*s/resolve", STR_FMT(endpoint),
                       STR_FMT(owner), STR_FMT(model));
}

static int ask_for_commit(struct hub *hub, struct error *error)
{
    struct path url;
    struct hub_file file;
    if (path_format(&url, error, "%s/%s/config.json", hub->url.text, hub->revision) ||
        hub_client_describe(hub->client, url.text, &file, error))
        return -1;
    if (file.absent)
        return error_set(error, "the hub has no such model, or it has no config.json");
    memcpy(hub->commit, file.commit, sizeof hub->commit);
    return 0;
}

/* Sets `commit`, and `client` if the hub can be used. */
static int choose_commit(struct hub *hub, struct error *error)
{
    if (!is_offline()) {
        hub->client = connect_with_token(error);
        if (!hub->client)
            return -1;
    }
    if (strlen(hub->revision) == COMMIT_DIGITS &&
        strspn(hub->revision, "0123456789abcdef") == COMMIT_DIGITS) {
        memcpy(hub->commit, hub->revision, COMMIT_DIGITS);
        return 0;
    }

    bool cached = hub_cache_read_ref(&hub->cache, hub->revision, hub->commit);
    if (!hub->client)
        return cached ? 0 : error_set(error, "not in the cache, and HF_HUB_OFFLINE is set");
    if (!ask_for_commit(hub, error))
        return 0;
    if (!cached)
        return -1;
    log_warn("using the cached model: %s", error->message);
    hub_client_free(hub->client);
    hub->client = nullptr;
    return 0;
}

/* Brings a file into the snapshot if there is one to be had, and says whether there was. */
static int fetch(struct hub *hub, const char *name, bool *present, struct error *error)
{
    struct path link, absence, url;
    if (path_format(&link, error, "%s/%s", hub->snapshot.text, name) ||
        path_format(&absence, error, "%s/.no_exist/%s/%s", hub->cache.repository.text, hub->commit,
                    name) ||
        path_format(&url, error, "%s/%s/%s", hub->url.text, hub->commit, name))
        return -1;
    *present = path_exists(&link);
    if (*present || !hub->client || path_exists(&absence))
        return 0;

    struct hub_file file;
    if (hub_client_describe(hub->client, url.text, &file, error) ||
        (!file.absent && hub_cache_fetch(&hub->cache, hub->client, url.text, &file, &link, error)))
        return error_wrap(error, "%s", name);
    /* Only saves a request next time, so a read-only cache may go without. */
    if (file.absent && hub_cache_write(&absence, "", error))
        log_debug("%s", error->message);
    *present = !file.absent;
    return 0;
}

static int lacking(const struct hub *hub, const char *what, struct error *error)
{
    return error_set(error, hub->client ? "it has no %s" : "%s is not in the cache", what);
}

static int require(void *context, const char *name, struct error *error)
{
    bool present;
    if (fetch(context, name, &present, error))
        return -1;
    return present ? 0 : lacking(context, name, error);
}

static int fetch_snapshot(struct hub *hub, struct error *error)
{
    static const char *const optional[] = {"generation_config.json", "tokenizer_config.json",
                                           "special_tokens_map.json", "chat_template.jinja"};
    /* A model that would be refused is refused before its weights are fetched. */
    struct model_config config;
    if (require(hub, "config.json", error) ||
        model_config_load(&config, hub->snapshot.text, error) ||
        require(hub, "tokenizer.json", error))
        return -1;

    bool present;
    for (size_t i = 0; i < COUNT(optional); i++)
        if (fetch(hub, optional[i], &present, error))
            return -1;
    if (fetch(hub, CHECKPOINT_FILE, &present, error))
        return -1;
    if (present)
        return 0;
    if (fetch(hub, CHECKPOINT_INDEX, &present, error))
        return -1;
    return present ? checkpoint_each_shard(hub->snapshot.text, require, hub, error)
                   : lacking(hub, CHECKPOINT_FILE, error);
}

/* Last, so that an interrupted update leaves the older snapshot in use. */
static int record_commit(const struct hub *hub, struct error *error)
{
    char known[NAME_MAX + 1] = "";
    hub_cache_read_ref(&hub->cache, hub->revision, known);
    if (!hub->client || !strcmp(hub->revision, hub->commit) || !strcmp(known, hub->commit))
        return 0;
    struct path path;
    if (path_format(&path, error, "%s/refs/%s", hub->cache.repository.text, hub->revision))
        return -1;
    return hub_cache_write(&path, hub->commit, error);
}

int hub_resolve(const char *name, struct buf *folder, struct error *error)
{
    struct hub hub = {};
    struct stat status;
    bool local = stat(name, &status) == 0;
    if (local && !S_ISDIR(status.st_mode))
        return error_set(error, "%s is a file; name the folder that holds config.json", name);

    bool failed = !local && (parse_name(&hub, name, error) || choose_commit(&hub, error) ||
                             path_format(&hub.snapshot, error, "%s/snapshots/%s",
                                         hub.cache.repository.text, hub.commit) ||
                             fetch_snapshot(&hub, error) || record_commit(&hub, error));
    hub_client_free(hub.client);
    if (failed)
        return error_wrap(error, "%s", name);
    buf_put(folder, str_from(local ? name : hub.snapshot.text));
    return folder->failed ? error_set(error, "out of memory") : 0;
}
