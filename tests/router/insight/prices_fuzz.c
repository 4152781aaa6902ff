/* A table that is accepted finds each of its models, and gives bills that are numbers. */
#include <assert.h>
#include <math.h>

#include "router/insight/prices.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;
    struct str model;
    struct prices *prices = prices_parse((struct str){(const char *)data, size}, &error);
    const struct price *price;
    for (size_t i = 0; prices && (price = prices_at(prices, i, &model)); i++) {
        struct bill bill = price_bill(price, &(struct token_counts){1, 2, 3, 4, 5});
        assert(prices_find(prices, model) == price && isfinite(bill.saved) && bill.total >= 0);
        assert(price_break_even_hits(price, price->write_5m) >= 0);
    }
    prices_free(prices);
    return 0;
}
