#include "router/route/kin.h"

/* In the last third of the prompt, but clear of its end, where the questions differ. */
static uint32_t anchor_block(const struct key *key)
{
    uint32_t block = (uint32_t)(key->count * 7 / 8);
    int dropped_bits = block < 8 ? 0 : 29 - __builtin_clz(block);
    return block >> dropped_bits << dropped_bits;
}

void kin_join(struct kin *kin, struct route_request *request, uint32_t known_blocks)
{
    kin_leave(kin, request);
    uint32_t block = anchor_block(request->key);
    if (block < known_blocks || block >= request->key->count)
        return;
    uint64_t anchor = request->key->blocks[block].hash;
    struct family *family = &kin->families[anchor % KIN_SLOTS];
    if (family->members && family->anchor != anchor)
        return;
    *family = (struct family){anchor, family->members + 1};
    request->ticket.anchor = anchor;
    request->ticket.has_kin = true;
}

void kin_leave(struct kin *kin, struct route_request *request)
{
    if (request->ticket.has_kin)
        kin->families[request->ticket.anchor % KIN_SLOTS].members--;
    request->ticket.has_kin = false;
}

uint32_t kin_count(const struct kin *kin, const struct route_request *request)
{
    return request->ticket.has_kin ? kin->families[request->ticket.anchor % KIN_SLOTS].members : 1;
}
