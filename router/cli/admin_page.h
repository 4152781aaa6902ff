/* A JSON page of a running router's admin port, for the commands that show one. */
#pragma once

#include "common/jread.h"
#include "common/options.h"

/* Zero it, and let the options fill in the first two. */
struct admin_page {
    const char *address, *token_file;

    const struct jvalue *root;
    struct buf text;
    struct jreader *reader;
};

/* For a command's table of options. They have the router's own names, and so its variables. */
#define ADMIN_PAGE_OPTIONS(page)                                                                   \
    {"admin",   OPTION_TEXT,      &(page).address,                                                 \
     "ADDRESS", "127.0.0.1:9090", .help = "The router's admin port, as HOST:PORT or a URL."},      \
        {"admin-token-file", OPTION_TEXT, &(page).token_file, "FILE",                              \
         .help = "The router's admin token, if it has one."}

/* Free the page whatever the result. */
int admin_page_get(struct admin_page *page, const char *path, struct error *error);
void admin_page_free(struct admin_page *page);

/* Appends a string value, made safe for a terminal and cut short if it is very long. */
void admin_page_put_text(struct buf *out, const struct jvalue *value);
