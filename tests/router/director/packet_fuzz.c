/* The first byte picks the family and a sound frame, and the rest is XORed over that frame. */
#include <assert.h>
#include <stdlib.h>

#include "tests/router/director/station.h"

enum { BACKEND = 11, BACKENDS = 3, SEALED = 0x80 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct station *stations[2];
    if (!size || size > SAMPLE_BYTES_MAX)
        return 0;
    bool v6 = data[0] & 1;
    if (!stations[v6]) {
        stations[v6] = station_new(v6, 64);
        station_use(stations[v6], BACKEND, BACKENDS);
    }
    struct station *station = stations[v6];
    station->context.now_s += data[0] & 0x70;

    const struct sample sound[] = {sample_tcp(v6, 5000, TH_ACK), sample_too_big(v6, 5000),
                                   sample_question(v6, HOST_VIP),
                                   sample_answer(v6, BACKEND, HOST_DIRECTOR)};
    struct sample sample = sound[data[0] >> 1 & 3];
    sample.len = data[0] & 8 ? size - 1 : MAX(sample.len, size - 1);
    for (size_t i = 1; i < size; i++)
        sample.bytes[i - 1] ^= data[i];
    if (data[0] & SEALED)
        sample_seal(&sample);

    /* With no more room than is promised, so that ASan sees a read past it. */
    size_t room = MAX(sample.len, FRAME_ROOM_MIN);
    uint8_t *bytes = malloc(room);
    assert(bytes);
    struct packet_burst burst = {{{memcpy(bytes, sample.bytes, room), sample.len}}, .count = 1};
    packet_steer(&station->context, &burst);
    if (!burst.dropped && !burst.has_answers) {
        assert(bytes[5] >= BACKEND && bytes[5] < BACKEND + BACKENDS);
        assert(burst.frames[0].len == sample.len && sample.len >= 54);
        assert(!memcmp(bytes + 12, sample.bytes + 12, room - 12));
    }

    /* What lies past the frame's end decides nothing. */
    memset(sample.bytes + sample.len, 0x55, SAMPLE_BYTES_MAX - sample.len);
    enum outcome outcome = station_take(station, &sample);
    assert(outcome_is_sent(outcome) == !burst.dropped && sample.len == burst.frames[0].len);
    assert(!memcmp(bytes, sample.bytes, sample.len));
    free(bytes);
    return 0;
}
