/* Whatever an engine sends, as a reply, its facts or its metrics, gives figures that are in range.
 */
#include <assert.h>

#include "proto/reply_watch.h"
#include "router/upstream/engine_metrics.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str text = {(const char *)data, size};
    struct jreader *reader = jreader_new();
    for (int streamed = 0; streamed < 2; streamed++) {
        struct reply_watch watch;
        reply_watch_init(&watch, streamed);
        reply_watch_feed(&watch, reader, (struct str){text.data, size / 2});
        reply_watch_feed(&watch, reader, str_skip(text, size / 2));
        reply_watch_end(&watch, reader);
        assert(watch.usage.prompt_tokens >= -1 && watch.usage.cached_tokens >= -1);
    }
    struct error ignored;
    assert(upstream_read_facts(jreader_parse(reader, text, &ignored)).kv_capacity_tokens >= 0);
    jreader_free(reader);

    struct engine_metrics metrics;
    engine_metrics_read(&metrics, text);
    struct route_report report = engine_metrics_total(&metrics);
    assert(metrics.rank_count <= ENGINE_RANKS_MAX);
    assert(report.waiting >= ROUTE_UNKNOWN && report.kv_capacity_tokens != 0);
    assert(report.kv_usage >= ROUTE_UNKNOWN && report.kv_usage <= 1);
    return 0;
}
