/* Which of a segment's directors holds the VIP. No I/O.
 *
 * The holder announces it twice a second, and the others stand by while they hear that. A newcomer
 * does not displace a holder, whose flow table is the fuller. Of two holders the lower MAC stays.
 * All of them forward whatever they are sent, so a wrong guess here loses no packet. */
#pragma once

#include "router/director/frame.h"

constexpr int64_t CLAIM_ANNOUNCE_US = 500 * MILLISECOND_US;
constexpr int64_t CLAIM_TAKEOVER_US = 2 * SECOND_US;

/* A zeroed one stands by, and has heard no rival. */
struct claim {
    bool holds;
    int64_t next_announcement_us;
};

/* `is_able` says whether this director has somewhere to send new flows. */
void claim_hear_rival(struct claim *claim, const struct mac *own, const struct mac *rival,
                      bool is_able, int64_t now_us);

/* Whether to announce the VIP now. A holder that is not able falls silent, so that another may take
 * over, but still holds it for its open flows until one does. */
bool claim_tick(struct claim *claim, bool is_able, int64_t now_us);
