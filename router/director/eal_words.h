/* The arguments for DPDK's start-up, which takes every PCI device that it can unless told not to.
 */
#pragma once

#include "common/error.h"

enum { EAL_WORDS_MAX = 128 };

struct eal_words {
    char *words[EAL_WORDS_MAX + 3]; /* borrowed; the program's name is first, and null last */
    int count;
    const char *device; /* the argument of -a or --vdev */
};

/* Takes argv[0] and the `count` words after it, and adds one that keeps DPDK off every PCI device
 * that they do not name. Fails unless they name exactly one device. */
int eal_words_make(struct eal_words *eal, char **argv, int count, struct error *error);
