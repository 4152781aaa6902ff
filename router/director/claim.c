#include "router/director/claim.h"

void claim_hear_rival(struct claim *claim, const struct mac *own, const struct mac *rival,
                      bool is_able, int64_t now_us)
{
    int order = memcmp(own, rival, sizeof *own);
    if (!order || (claim->holds && is_able && order < 0))
        return;
    claim->holds = false;
    claim->next_announcement_us = now_us + CLAIM_TAKEOVER_US;
}

bool claim_tick(struct claim *claim, bool is_able, int64_t now_us)
{
    /* After an outage of all backends the holder must get back first: ours may be the earlier
     * probe, and a table of the first backend alone would misplace the others' flows. */
    bool has_heard_rival = claim->next_announcement_us && !claim->holds;
    if (!is_able && has_heard_rival)
        claim->next_announcement_us = now_us + CLAIM_TAKEOVER_US;
    if (!is_able || now_us < claim->next_announcement_us)
        return false;
    claim->holds = true;
    claim->next_announcement_us = now_us + CLAIM_ANNOUNCE_US;
    return true;
}
