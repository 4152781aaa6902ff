#include "cluster/records.h"

#include <math.h>
#include <stdlib.h>

#include "proto/affinity.pb-c.h"

/* Far above any real load, and low enough that sums over routers cannot overflow. */
constexpr uint64_t FIGURE_MAX = UINT64_C(1) << 40;
enum { IN_FLIGHT_MAX = 1 << 20 };

static void pack(struct buf *out, const ProtobufCMessage *message)
{
    char *room = buf_reserve(out, protobuf_c_message_get_packed_size(message));
    if (room)
        out->len += protobuf_c_message_pack(message, (uint8_t *)room);
}

void records_pack_holding(struct buf *out, const struct holding *holding)
{
    Warmpath__Affinity record = WARMPATH__AFFINITY__INIT;
    record.version = RECORDS_VERSION;
    record.worker = holding->worker;
    record.response = holding->response;
    record.tenant = holding->tenant;
    record.refused = (uint32_t)holding->refused;
    record.n_hashes = record.n_weights = holding->count;
    record.hashes = malloc((holding->count + 1) * (sizeof *record.hashes + sizeof *record.weights));
    if (!record.hashes) {
        out->failed = true;
        return;
    }
    record.weights = (uint32_t *)(record.hashes + holding->count);
    for (size_t i = 0; i < holding->count; i++) {
        record.hashes[i] = holding->blocks[i].hash;
        record.weights[i] = holding->blocks[i].end - (i ? holding->blocks[i - 1].end : 0);
    }
    pack(out, &record.base);
    free(record.hashes);
}

void records_pack_update(struct buf *out, uint64_t router, const struct shared_load *loads,
                         size_t count)
{
    Warmpath__RouterUpdate head = WARMPATH__ROUTER_UPDATE__INIT;
    head.version = RECORDS_VERSION;
    head.router = router;
    pack(out, &head.base);
    for (size_t i = 0; i < count; i++) {
        Warmpath__WorkerLoad load = WARMPATH__WORKER_LOAD__INIT, *only = &load;
        load.worker = loads[i].worker;
        load.in_flight = loads[i].in_flight;
        load.backlog_us = (uint64_t)loads[i].backlog_us;
        load.active_tokens = (uint64_t)loads[i].active_tokens;
        load.new_conversations = (float)loads[i].new_conversations;
        load.holds = loads[i].holds;
        load.held_rank = (float)loads[i].held_rank;
        Warmpath__RouterUpdate part = WARMPATH__ROUTER_UPDATE__INIT;
        part.n_loads = 1;
        part.loads = &only;
        pack(out, &part.base);
    }
}

void records_add_to_update(struct buf *out, struct str packed_holding)
{
    Warmpath__RouterUpdate part = WARMPATH__ROUTER_UPDATE__INIT;
    part.n_sent = 1;
    part.sent = &(ProtobufCBinaryData){packed_holding.len, (uint8_t *)packed_holding.data};
    pack(out, &part.base);
}

static bool deliver_holding(struct records_reader *reader, const Warmpath__Affinity *record)
{
    size_t count = record->n_hashes, valid = 0;
    if (record->version != RECORDS_VERSION || !count == !record->response ||
        count != record->n_weights || count > KEY_BLOCKS_MAX || record->refused > count)
        return false;
    struct key_block *blocks = malloc((count + 1) * sizeof *blocks);
    for (uint64_t end = 0; blocks && valid < count; valid++) {
        end += record->weights[valid];
        if (!record->weights[valid] || end > UINT32_MAX)
            break;
        blocks[valid] = (struct key_block){.hash = record->hashes[valid], .end = (uint32_t)end};
    }
    if (valid == count)
        reader->on_holding(reader,
                           &(struct holding){record->worker, blocks, count, record->response,
                                             record->tenant, record->refused});
    free(blocks);
    return valid == count;
}

bool records_read_holding(struct records_reader *reader, struct str bytes)
{
    Warmpath__Affinity *record =
        warmpath__affinity__unpack(nullptr, bytes.len, (const uint8_t *)bytes.data);
    if (!record)
        return false;
    bool valid = deliver_holding(reader, record);
    warmpath__affinity__free_unpacked(record, nullptr);
    return valid;
}

static void deliver_loads(struct records_reader *reader, const Warmpath__RouterUpdate *update)
{
    struct shared_load *loads = calloc(update->n_loads + 1, sizeof *loads);
    if (!loads)
        return;
    for (size_t i = 0; i < update->n_loads; i++) {
        const Warmpath__WorkerLoad *load = update->loads[i];
        double recent = load->new_conversations;
        loads[i] = (struct shared_load){
            .worker = load->worker,
            .in_flight = MIN(load->in_flight, (uint32_t)IN_FLIGHT_MAX),
            .backlog_us = (int64_t)MIN(load->backlog_us, FIGURE_MAX),
            .active_tokens = (int64_t)MIN(load->active_tokens, FIGURE_MAX),
            .new_conversations = recent > 0 ? MIN(recent, IN_FLIGHT_MAX) : 0,
            .holds = load->holds && isfinite(load->held_rank),
            .held_rank = load->held_rank,
        };
    }
    reader->on_loads(reader, update->router, loads, update->n_loads);
    free(loads);
}

bool records_read_update(struct records_reader *reader, struct str bytes)
{
    Warmpath__RouterUpdate *update =
        warmpath__router_update__unpack(nullptr, bytes.len, (const uint8_t *)bytes.data);
    if (!update)
        return false;
    bool valid = update->version == RECORDS_VERSION;
    if (valid && update->router != reader->own_router) {
        for (size_t i = 0; i < update->n_sent; i++)
            valid &= records_read_holding(
                reader, (struct str){(const char *)update->sent[i].data, update->sent[i].len});
        deliver_loads(reader, update);
    }
    warmpath__router_update__free_unpacked(update, nullptr);
    return valid;
}
