#include "proto/url.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>

static char *part_of(CURLU *parsed, CURLUPart part, unsigned flags, const char *otherwise)
{
    char *text = nullptr;
    curl_url_get(parsed, part, &text, flags);
    char *copy = strdup(text ? text : otherwise);
    curl_free(text);
    return copy;
}

static int take_parts(struct url *url, CURLU *parsed, const char *default_port)
{
    url->scheme = part_of(parsed, CURLUPART_SCHEME, 0, "");
    url->user = part_of(parsed, CURLUPART_USER, CURLU_URLDECODE, "");
    url->password = part_of(parsed, CURLUPART_PASSWORD, CURLU_URLDECODE, "");
    url->host = part_of(parsed, CURLUPART_HOST, 0, "");
    url->port = part_of(parsed, CURLUPART_PORT, CURLU_DEFAULT_PORT, default_port);
    url->path = part_of(parsed, CURLUPART_PATH, 0, "");
    if (!url->scheme || !url->user || !url->password || !url->host || !url->port || !url->path)
        return -1;
    if (asprintf(&url->authority, "%s:%s", url->host, url->port) < 0) {
        url->authority = nullptr;
        return -1;
    }

    size_t len = strlen(url->host);
    if (url->host[0] == '[') {
        memmove(url->host, url->host + 1, len - 2);
        url->host[len - 2] = '\0';
    }
    for (len = strlen(url->path); len && url->path[len - 1] == '/';)
        url->path[--len] = '\0';
    return 0;
}

static bool read_scheme(struct url *url, const char *scheme)
{
    if (!str_starts(str_from(url->scheme), scheme))
        return false;
    const char *suffix = url->scheme + strlen(scheme);
    url->secure = !strcmp(suffix, "s");
    return url->secure || !*suffix;
}

int url_parse(struct url *url, const char *text, const char *scheme, const char *default_port,
              struct error *error)
{
    *url = (struct url){};
    struct buf whole = {};
    if (!strstr(text, "://"))
        buf_printf(&whole, "%s://", scheme);
    buf_put(&whole, str_from(text));

    CURLU *parsed = curl_url();
    CURLUcode code =
        curl_url_set(parsed, CURLUPART_URL, buf_cstr(&whole), CURLU_NON_SUPPORT_SCHEME);
    int result = 0;
    if (code)
        result = error_set(error, "not a URL: %s", curl_url_strerror(code));
    else if (take_parts(url, parsed, default_port))
        result = error_set(error, "out of memory");
    else if (!read_scheme(url, scheme))
        result = error_set(error, "the URL must start with %s:// or %ss://, not %s://", scheme,
                           scheme, url->scheme);
    curl_url_cleanup(parsed);
    buf_free(&whole);
    if (result)
        url_free(url);
    return result;
}

void url_drop_v1(struct url *url)
{
    char *last = strrchr(url->path, '/');
    if (last && !strcmp(last, "/v1"))
        *last = '\0';
}

void url_put(struct buf *out, const struct url *url, const char *path)
{
    buf_printf(out, "%s://%s%s%s", url->scheme, url->authority, url->path, path);
}

void url_free(struct url *url)
{
    char *parts[] = {url->scheme, url->user, url->password, url->host,
                     url->port,   url->path, url->authority};
    for (size_t i = 0; i < COUNT(parts); i++)
        free(parts[i]);
    *url = (struct url){};
}
