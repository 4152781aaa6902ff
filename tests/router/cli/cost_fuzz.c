/* Any trace or log: each token is billed once, and a longer TTL never reads fewer. */
#include <assert.h>

#include "router/cli/cost_traffic.h"

static const struct price *any_price(const void *, struct str, struct error *)
{
    static const struct price price = {3, 15, 0.3, 3.75, 6};
    return &price;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;
    struct cost_traffic traffic = {.pricer = any_price, .interval_us = SECOND_US};
    if (!cost_traffic_parse(&traffic, (struct str){(const char *)data, size}, &error)) {
        struct cost_scenario brief = {.ttl_us = SECOND_US, .prefix_tokens_min = 8};
        struct cost_scenario endless = {.ttl_us = INT64_MAX};
        cost_traffic_play(&traffic, &brief);
        cost_traffic_play(&traffic, &endless);
        assert(brief.tokens.read <= endless.tokens.read);
        assert(brief.tokens.input + brief.tokens.read + brief.tokens.write_5m ==
               endless.tokens.read + endless.tokens.write_1h);
    }
    cost_traffic_free(&traffic);
    return 0;
}
