/* What becomes of a frame. */
#pragma once

enum outcome {
    OUTCOME_FORWARDED,
    OUTCOME_TOO_BIG,  /* an ICMP "too big", forwarded */
    OUTCOME_ANSWERED, /* it has become its own ARP reply or neighbour advertisement */

    /* From here on it is not sent. */
    OUTCOME_HEARD, /* it told a neighbour's MAC */
    OUTCOME_NOT_OURS,
    OUTCOME_UNSUPPORTED,
    OUTCOME_FRAGMENT,
    OUTCOME_MALFORMED,
    OUTCOME_TRUNCATED,
    OUTCOME_NO_BACKEND,
    OUTCOME_COUNT
};

static inline bool outcome_is_sent(enum outcome outcome)
{
    return outcome < OUTCOME_HEARD;
}
