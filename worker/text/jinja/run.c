#include "worker/text/jinja/run.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { BLOCK_BYTES = 16 * 1024, BYTES_PER_STEP = 16 };

struct arena_block {
    struct arena_block *next;
    size_t size;
    char data[];
};

int run_protected(struct run *run, void (*body)(struct run *, void *), void *context)
{
    if (setjmp(run->failure))
        return -1;
    body(run, context);
    return 0;
}

void run_free(struct run *run)
{
    for (struct arena_block *next; run->blocks; run->blocks = next) {
        next = run->blocks->next;
        free(run->blocks);
    }
}

void run_fail(struct run *run, const char *format, ...)
{
    char message[sizeof run->error->message + 1];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    error_set(run->error, "%s", message);
    if (run->line)
        error_wrap(run->error, "chat template, line %u", run->line);
    longjmp(run->failure, 1);
}

static void add_block(struct run *run, size_t size)
{
    if (size > run->limits.memory_bytes - run->memory_bytes)
        run_fail(run, "over the limit of %zu MiB of memory", run->limits.memory_bytes / MIB);
    struct arena_block *block = calloc(1, sizeof *block + size);
    if (!block) {
        run->out->failed = true;
        run_fail(run, "out of memory");
    }
    block->next = run->blocks;
    block->size = size;
    run->blocks = block;
    run->block_used = 0;
    run->memory_bytes += size;
}

void *run_alloc(struct run *run, size_t count, size_t size)
{
    size_t bytes = SIZE_MAX;
    if (!size || count <= run->limits.memory_bytes / size)
        bytes = roundup(count * size, sizeof(void *));
    if (!run->blocks || bytes > run->blocks->size - run->block_used)
        add_block(run, MAX(bytes, (size_t)BLOCK_BYTES));
    run->block_used += bytes;
    return run->blocks->data + run->block_used - bytes;
}

struct str run_copy(struct run *run, struct str text)
{
    if (!text.len)
        return STR("");
    return (struct str){memcpy(run_alloc(run, text.len, 1), text.data, text.len), text.len};
}

void run_charge(struct run *run, size_t steps)
{
    if (steps > run->limits.steps - run->steps)
        run_fail(run, "over the limit of %zu steps", run->limits.steps);
    run->steps += steps;
}

void run_charge_bytes(struct run *run, size_t len)
{
    run_charge(run, 1 + len / BYTES_PER_STEP);
}

void run_enter(struct run *run)
{
    run_charge(run, 1);
    if (++run->depth > RUN_DEPTH_MAX)
        run_fail(run, "nested too deeply");
}

void run_leave(struct run *run)
{
    run->depth--;
}

void run_write(struct run *run, struct str text)
{
    run_charge_bytes(run, text.len);
    if (run->out->len + text.len > run->limits.output_bytes)
        run_fail(run, "over the limit of %zu MiB of output", run->limits.output_bytes / MIB);
    buf_put(run->out, text);
    if (run->out->failed)
        run_fail(run, "out of memory");
}

struct str run_take(struct run *run, size_t start)
{
    struct str text = run_copy(run, str_skip(buf_str(run->out), start));
    run->out->len = start;
    return text;
}
