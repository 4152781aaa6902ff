/* What tokens cost, by model. The table is a YAML (or JSON) file of prices for a million tokens:
 *
 *   my-model: {input: 3, output: 15, read: 0.30, write-5m: 3.75, write-1h: 6}
 *   "*": {input: 1, output: 4, read: 0.25}      # any other model
 *
 * Unless given, write-5m is input and write-1h is write-5m. A table never changes once
 * read, so any thread may use it. */
#pragma once

#include "common/buf.h"

enum { PRICES_MODELS_MAX = 4096, PRICES_FILE_BYTES_MAX = 1024 * 1024 };

struct price {
    double input, output, read, write_5m, write_1h;
};

/* No token counts twice: `input` is what was neither read from the cache nor written to it. */
struct token_counts {
    uint64_t input, output, read, write_5m, write_1h;
};

struct bill {
    double input, output, read, write; /* the four parts of `total` */
    double total;
    double without_cache; /* with every prompt token at the price of input */
    double saved;         /* without_cache - total, which unread writes make negative */
};

struct prices;

/* Each returns null with an error that names the bad line. */
struct prices *prices_load(const char *path, struct error *error);
struct prices *prices_parse(struct str text, struct error *error);
void prices_free(struct prices *prices);

/* The model's own price, or else that of "*". Null if there is neither, or `prices` is null. */
const struct price *prices_find(const struct prices *prices, struct str model);
/* The entry at `index`, in the order of names, or null past the last. */
const struct price *prices_at(const struct prices *prices, size_t index, struct str *model);

struct bill price_bill(const struct price *price, const struct token_counts *tokens);

/* How often a prefix must be read to repay writing it at the price `write`: (w - 1) / (1 - r), in
 * multiples of the input price. 0 if writing costs no extra, and infinite if reading saves nothing.
 */
double price_break_even_hits(const struct price *price, double write);
