#include "common/secret.h"

#include <ctype.h>
#include <openssl/crypto.h>

int secret_read(struct buf *secret, const char *path, struct error *error)
{
    if (!path)
        return 0;
    if (buf_read_file(secret, path, error))
        return -1;
    struct str text = str_trim(str_without_bom(buf_str(secret)));
    if (!text.len)
        return error_set(error, "%s is empty", path);
    for (size_t i = 0; i < text.len; i++)
        if (iscntrl((unsigned char)text.data[i]))
            return error_set(error, "%s must hold one line of UTF-8 text", path);
    buf_consume(secret, (size_t)(text.data - secret->data));
    secret->len = text.len;
    return 0;
}

bool secret_equal(struct str a, struct str b)
{
    return a.len == b.len && !CRYPTO_memcmp(a.data, b.data, a.len);
}
