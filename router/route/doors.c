#include "router/route/doors.h"

int doors_init(struct doors *doors)
{
    return heap_reserve(&doors->timers, ROUTE_WORKERS_MAX);
}

void doors_free(struct doors *doors)
{
    heap_free(&doors->timers);
}

static void set_timer(struct doors *doors, struct door *door, bool timed, int64_t at_us)
{
    if (timed && door->timed)
        heap_set_key(&doors->timers, door->position, (double)at_us);
    else if (timed)
        heap_push(&doors->timers, (struct heap_entry){(double)at_us, &door->position});
    else if (door->timed)
        heap_take(&doors->timers, door->position);
    door->timed = timed;
}

bool doors_set(struct doors *doors, uint32_t worker, int64_t at_us, int64_t now_us)
{
    bool open = at_us <= now_us;
    /* Only times that a double holds exactly; the rest are centuries away. */
    set_timer(doors, &doors->doors[worker], !open && at_us < INT64_C(1) << 53, at_us);
    if (open == doors_is_open(doors, worker))
        return false;
    doors->open[worker / 64] ^= UINT64_C(1) << (worker % 64);
    doors->doors[worker].opened_us = now_us;
    return open;
}

uint32_t doors_open_due(struct doors *doors, int64_t now_us)
{
    int64_t at_us = doors_next_us(doors);
    if (at_us > now_us)
        return ROUTE_NO_WORKER;
    struct door *door = CONTAINER_OF(doors->timers.entries[0].position, struct door, position);
    uint32_t worker = (uint32_t)(door - doors->doors);
    doors_set(doors, worker, at_us, at_us);
    return worker;
}

int64_t doors_next_us(const struct doors *doors)
{
    return doors->timers.count ? (int64_t)doors->timers.entries[0].key : INT64_MAX;
}
