#include "router/insight/dashboard.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

static const char dashboard_html[] = {
#embed "dashboard/page.html" suffix(, 0)
};
static const char dashboard_css[] = {
#embed "dashboard/page.css" suffix(, 0)
};
static const char dashboard_js[] = {
#embed "dashboard/page.js" suffix(, 0)
};

/* A browser then runs this text and no other, whatever gets into the page. */
static void allow_only(struct buf *headers, const char *directive, const char *text)
{
    unsigned char digest[SHA256_DIGEST_LENGTH], base64[2 * SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)text, strlen(text), digest);
    EVP_EncodeBlock(base64, digest, sizeof digest);
    buf_printf(headers, "; %s 'sha256-%s'", directive, base64);
}

void dashboard_put(struct buf *headers, struct buf *body)
{
    buf_put(headers, STR("content-type: text/html; charset=utf-8\r\n"
                         "content-security-policy: default-src 'none'; connect-src 'self'; "
                         "img-src data:; base-uri 'none'; form-action 'none'; "
                         "frame-ancestors 'none'"));
    allow_only(headers, "style-src", dashboard_css);
    allow_only(headers, "script-src", dashboard_js);
    buf_put(headers, STR("\r\n"));
    buf_printf(body,
               "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
               "<style>%s</style>\n%s<script type=\"module\">%s</script>\n",
               dashboard_css, dashboard_html, dashboard_js);
}
