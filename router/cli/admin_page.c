#include "router/cli/admin_page.h"

#include "common/printable.h"
#include "common/secret.h"
#include "router/cli/client.h"

constexpr int64_t TIMEOUT_US = 10 * SECOND_US;

static int explain_failure(const struct admin_page *page, const struct client_call *call,
                           struct error *error)
{
    if (call->status == 401)
        return error_set(error,
                         page->token_file ? "the router at %s refuses this admin token"
                                          : "the router at %s needs its admin token; give "
                                            "it with --admin-token-file",
                         page->address);
    if (call->status == 404)
        return error_set(error, "%s is not a router's admin port; give that with --admin",
                         page->address);
    return error_set(error, "%s%s", error->message,
                     call->status ? "" : "; is a router running, with this --admin?");
}

int admin_page_get(struct admin_page *page, const char *path, struct error *error)
{
    struct buf token = {}, url = {};
    struct str address = str_from(page->address);
    if (secret_read(&token, page->token_file, error)) {
        buf_free(&token);
        return error_wrap(error, "--admin-token-file");
    }
    address.len -= address.len && address.data[address.len - 1] == '/';
    /* As the router's own flag has it, ":PORT" is every interface. */
    buf_printf(&url, "%s%s%.*s%s", str_contains(address, "://") ? "" : "http://",
               str_starts(address, ":") ? "127.0.0.1" : "", STR_FMT(address), path);

    struct client_call call = {
        .url = buf_cstr(&url), .token = buf_str(&token), .timeout_us = TIMEOUT_US};
    int result = client_call(&call, error) ? explain_failure(page, &call, error) : 0;
    page->text = call.reply;
    if (!result && !(page->reader = jreader_new()))
        result = error_set(error, "out of memory");
    if (!result && !(page->root = jreader_borrow(page->reader, &page->text, error)))
        result = error_wrap(error, "%s", call.url);
    buf_free(&token);
    buf_free(&url);
    return result;
}

void admin_page_free(struct admin_page *page)
{
    jreader_free(page->reader);
    buf_free(&page->text);
}

void admin_page_put_text(struct buf *out, const struct jvalue *value)
{
    char text[sizeof(struct error)];
    buf_put(out, str_from(printable_copy(text, sizeof text, jvalue_text(value))));
}
