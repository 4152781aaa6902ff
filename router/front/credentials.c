#include "router/front/credentials.h"

#include <ctype.h>
#include <openssl/sha.h>
#include <stdlib.h>

#include "common/secret.h"

static void digest_of(uint8_t digest[CREDENTIAL_DIGEST_BYTES], struct str text)
{
    SHA256((const unsigned char *)text.data, text.len, digest);
}

/* Digests are compared, never keys, so the time taken says nothing about any key's bytes. */
static int compare_digests(const void *a, const void *b)
{
    return memcmp(a, b, CREDENTIAL_DIGEST_BYTES);
}

static struct str take_word(struct str *line)
{
    struct str word = {line->data, 0};
    while (word.len < line->len && isgraph((unsigned char)word.data[word.len]))
        word.len++;
    *line = str_trim(str_skip(*line, word.len));
    return word;
}

static int read_key(struct api_key *key, struct str line, struct error *error)
{
    struct str secret = take_word(&line);
    key->tenant = take_word(&line);
    if (!secret.len || !key->tenant.len || (line.len && line.data[0] != '#') ||
        key->tenant.data[0] == '#')
        return error_set(error, "line %zu: expected KEY TENANT, two words of ASCII", key->line);
    digest_of(key->digest, key->tenant);
    memcpy(&key->tenant_id, key->digest, sizeof key->tenant_id);
    digest_of(key->digest, secret);
    return 0;
}

int credentials_parse_keys(struct credentials *credentials, struct error *error)
{
    struct buf read = {};
    struct str text = str_without_bom(buf_str(&credentials->keys_text));
    int result = 0;
    for (size_t number = 1; text.len && !result; number++) {
        struct str line = str_trim(str_cut(&text, '\n'));
        struct api_key key = {.line = number};
        if (line.len && line.data[0] != '#' && !(result = read_key(&key, line, error)))
            buf_append(&read, &key, sizeof key);
    }
    struct api_key *keys = credentials->keys = (struct api_key *)read.data;
    size_t count = credentials->key_count = read.len / sizeof *keys;
    if (result)
        return -1;
    if (!count || read.failed)
        return error_set(error, count ? "out of memory" : "it has no keys");

    qsort(keys, count, sizeof *keys, compare_digests);
    for (size_t i = 1; i < count; i++) {
        bool same_tenant = keys[i].tenant_id == keys[i - 1].tenant_id;
        credentials->has_several_tenants |= !same_tenant;
        if (!same_tenant && !compare_digests(&keys[i], &keys[i - 1]))
            return error_set(error, "lines %zu and %zu give one key to two tenants",
                             MIN(keys[i].line, keys[i - 1].line),
                             MAX(keys[i].line, keys[i - 1].line));
    }
    return 0;
}

static int read_all(struct credentials *credentials, const struct config *config,
                    struct error *error)
{
    struct buf key = {};
    int result = secret_read(&key, config->worker_key_file, error);
    if (key.len)
        buf_printf(&credentials->worker_key_header, "authorization: Bearer %s\r\n", buf_cstr(&key));
    buf_free(&key);
    if (result || secret_read(&credentials->admin_token, config->admin_token_file, error) ||
        secret_read(&credentials->salt_secret, config->salt_secret_file, error))
        return -1;
    if (!config->api_keys)
        return 0;
    if (buf_read_file(&credentials->keys_text, config->api_keys, error))
        return -1;
    return credentials_parse_keys(credentials, error) ? error_wrap(error, "%s", config->api_keys)
                                                      : 0;
}

struct credentials *credentials_read(const struct config *config, struct error *error)
{
    struct credentials *credentials = calloc(1, sizeof *credentials);
    if (!credentials) {
        error_set(error, "out of memory");
        return nullptr;
    }
    credentials->holders = 1;
    if (read_all(credentials, config, error)) {
        credentials_release(credentials);
        return nullptr;
    }
    return credentials;
}

struct credentials *credentials_hold(struct credentials *credentials)
{
    credentials->holders++;
    return credentials;
}

void credentials_release(struct credentials *credentials)
{
    if (!credentials || atomic_fetch_sub(&credentials->holders, 1) > 1)
        return;
    buf_free(&credentials->worker_key_header);
    buf_free(&credentials->admin_token);
    buf_free(&credentials->salt_secret);
    buf_free(&credentials->keys_text);
    free(credentials->keys);
    free(credentials);
}

const struct api_key *credentials_find_key(const struct credentials *credentials,
                                           const struct http_head *head)
{
    const struct str offered[] = {http_bearer_token(head), http_header_value(head, "x-api-key")};
    const struct api_key *found = nullptr;
    for (size_t i = 0; i < COUNT(offered) && !found; i++) {
        if (!offered[i].len)
            continue;
        uint8_t digest[CREDENTIAL_DIGEST_BYTES];
        digest_of(digest, offered[i]);
        found = bsearch(digest, credentials->keys, credentials->key_count, sizeof *found,
                        compare_digests);
    }
    return found;
}
