/* What one parse or one rendering works within: an arena, an output buffer and limits.
 *
 * Everything is allocated in the arena, so a failure has nothing to undo: run_fail() jumps straight
 * back to run_protected(), and no function in between checks for errors. */
#pragma once

#include <setjmp.h>

#include "common/buf.h"

enum { RUN_DEPTH_MAX = 400 };

struct run_limits {
    size_t steps, memory_bytes, output_bytes;
};

/* Set the first four members and zero the rest. */
struct run {
    struct run_limits limits;
    struct buf *out; /* also where strings are built: write, then run_take() */
    struct error *error;
    size_t *mark_ends; /* see `mark` in value.h; or null */

    struct arena_block *blocks;
    size_t block_used, memory_bytes, steps;
    unsigned depth;
    unsigned line; /* of the template, for messages; 0 for none */
    jmp_buf failure;
};

/* Returns 0, or -1 if `body` failed. The arena lives on until run_free(). */
int run_protected(struct run *run, void (*body)(struct run *, void *), void *context);
void run_free(struct run *run);

[[noreturn]] void run_fail(struct run *run, const char *format, ...) PRINTF_LIKE(2);

/* Zeroed. */
void *run_alloc(struct run *run, size_t count, size_t size);
struct str run_copy(struct run *run, struct str text);

void run_charge(struct run *run, size_t steps);
/* For reading or copying that many bytes. */
void run_charge_bytes(struct run *run, size_t len);

/* Around each recursion. */
void run_enter(struct run *run);
void run_leave(struct run *run);

void run_write(struct run *run, struct str text);
/* Moves what was written since `out` was `start` bytes long into the arena. */
struct str run_take(struct run *run, size_t start);
