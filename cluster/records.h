/* The records of proto/affinity.proto, to and from the router's own structs. No I/O. */
#pragma once

#include "proto/key.h"

enum { RECORDS_VERSION = 1 };

struct holding {
    uint64_t worker;
    const struct key_block *blocks; /* only `hash` and `end` travel */
    size_t count;
    uint64_t response, tenant; /* in place of blocks: a response that the worker stores */
    size_t refused;            /* if not 0, the worker does not hold this many of the last blocks */
};

struct shared_load {
    uint64_t worker;
    uint32_t in_flight;
    int64_t backlog_us, active_tokens;
    double new_conversations;
    bool holds;
    double held_rank;
};

/* Appends one Affinity. */
void records_pack_holding(struct buf *out, const struct holding *holding);

/* Protobuf messages join by concatenation, so a RouterUpdate is built in parts: its head, then any
 * number of packed prompts. */
void records_pack_update(struct buf *out, uint64_t router, const struct shared_load *loads,
                         size_t count);
void records_add_to_update(struct buf *out, struct str packed_holding);

/* Arguments are borrowed for the call. */
struct records_reader {
    void (*on_holding)(struct records_reader *reader, const struct holding *holding);
    void (*on_loads)(struct records_reader *reader, uint64_t router,
                     const struct shared_load *loads, size_t count);
    uint64_t own_router; /* whose updates are passed over */
};

/* Each returns false for a record that is broken or of another version. */
bool records_read_holding(struct records_reader *reader, struct str bytes);
bool records_read_update(struct records_reader *reader, struct str bytes);
