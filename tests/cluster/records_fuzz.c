/* Any bytes in Redis are passed over or give sound records, and what is packed is read back. */
#include <assert.h>

#include "cluster/records.h"

static struct buf last_packed;

static void on_holding(struct records_reader *, const struct holding *holding)
{
    for (size_t i = 0; i < holding->count; i++)
        assert(holding->blocks[i].end > (i ? holding->blocks[i - 1].end : 0));
    buf_clear(&last_packed);
    records_pack_holding(&last_packed, holding);
}

static void on_loads(struct records_reader *reader, uint64_t router,
                     const struct shared_load *loads, size_t count)
{
    assert(router != reader->own_router);
    for (size_t i = 0; i < count; i++)
        assert(loads[i].backlog_us >= 0 && loads[i].active_tokens >= 0 &&
               loads[i].new_conversations >= 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct records_reader reader = {on_holding, on_loads, .own_router = 1};
    struct str bytes = {(const char *)data, size};
    records_read_update(&reader, bytes);
    if (records_read_holding(&reader, bytes)) {
        struct buf first = last_packed, update = {};
        last_packed = (struct buf){};
        records_pack_update(&update, 2, &(struct shared_load){.worker = 3, .in_flight = 4}, 1);
        records_add_to_update(&update, buf_str(&first));
        bool valid = records_read_update(&reader, buf_str(&update));
        assert(valid && str_equal(buf_str(&first), buf_str(&last_packed)));
        buf_free(&first);
        buf_free(&update);
    }
    buf_free(&last_packed);
    return 0;
}
