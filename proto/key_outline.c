#include "proto/key_outline.h"

#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    FIELDS_MIN = 128,
    SAMPLE_BYTES = 32,
    STEP_MIN = 64,
    SENTENCE_BYTES_MAX = 256,
    /* The first sample from the head lies below the lines that most often change. */
    OPENING_BYTES = 256,
};

const char *const key_option_names[KEY_OPTIONS] = {
    "cache_salt",           "model",     "reasoning_effort", "thinking",
    "chat_template_kwargs", "reasoning", "lora_path",        "extra_key"};

void key_outline_clear(struct key_outline *outline)
{
    memset(outline->options, 0, sizeof outline->options);
    outline->count = outline->text_count = 0;
    outline->failed = false;
}

static bool resize(struct key_outline *outline, uint32_t capacity)
{
    struct key_field *fields = realloc(outline->fields, capacity * sizeof *fields);
    if (fields) {
        outline->fields = fields;
        outline->capacity = capacity;
    }
    return fields;
}

void key_outline_add_field(struct key_outline *outline, struct key_field field)
{
    if (outline->count == KEY_FIELDS_MAX) {
        struct key_field *last = &outline->fields[outline->count - 1];
        last->print = 31U * last->print + field.print;
        last->end = field.end;
        return;
    }
    if (outline->count == outline->capacity &&
        !resize(outline, MIN(MAX(8 * outline->capacity, FIELDS_MIN), KEY_FIELDS_MAX))) {
        outline->failed = true;
        return;
    }
    outline->fields[outline->count++] = field;
}

/* The end of the sentence or line that `offset` is in, or `offset` itself if none is near. */
static size_t sentence_after(struct str text, size_t offset)
{
    size_t reach = MIN(text.len - SAMPLE_BYTES - offset, (size_t)SENTENCE_BYTES_MAX);
    const char *mark = memchr(text.data + offset, '.', reach);
    if (!mark)
        mark = memchr(text.data + offset, '\\', reach);
    return mark ? (size_t)(mark - text.data) : offset;
}

static struct key_sample sample_at(const struct key *key, struct str text, uint32_t start,
                                   size_t first, size_t offset)
{
    /* Blocks are full or smaller, so this many at least have ended. */
    size_t ended = MIN(first + offset / KEY_BLOCK_BYTES, key->count);
    while (ended < key->count && key->blocks[ended].end <= start + offset)
        ended++;
    return (struct key_sample){
        .print = (uint32_t)XXH3_64bits(text.data + offset, SAMPLE_BYTES),
        .prefix = (uint32_t)(ended ? key->blocks[ended - 1].hash : key->scope),
    };
}

/* Where to sample a text, or null. Tools and turns are many, and their prints mostly say enough, so
 * one of those must stand out. Each text that displaces another is half as long again, which keeps
 * the work small. */
static struct key_text *room_for(struct key_outline *outline, size_t bytes, enum key_zone zone)
{
    struct key_text *shortest = outline->texts;
    size_t most = 0;
    for (struct key_text *text = shortest; text < outline->texts + outline->text_count; text++) {
        shortest = text->bytes < shortest->bytes ? text : shortest;
        most = MAX(most, text->bytes);
    }
    if (zone != KEY_ZONE_OPENING && 2 * bytes < 3 * most)
        return nullptr;
    if (zone == KEY_ZONE_TOOLS && outline->text_count)
        return shortest;
    if (outline->text_count < KEY_TEXTS)
        return &outline->texts[outline->text_count++];
    return 2 * bytes < 3 * (size_t)shortest->bytes ? nullptr : shortest;
}

void key_outline_add_text(struct key_outline *outline, const struct key *key, struct str text,
                          enum key_zone zone, uint32_t start, size_t first)
{
    struct key_text *kept = room_for(outline, text.len, zone);
    if (!kept)
        return;
    kept->field = MIN(outline->count, KEY_FIELDS_MAX - 1);
    kept->start = start;
    kept->bytes = (uint32_t)text.len;
    for (kept->step = STEP_MIN; (size_t)kept->step * KEY_SAMPLES < text.len;)
        kept->step *= 2;
    for (size_t k = 0, count = key_text_samples(kept); k < count; k++) {
        size_t head = sentence_after(text, k ? k * kept->step : OPENING_BYTES);
        kept->head[k] = sample_at(key, text, start, first, head);
        kept->tail[k] =
            sample_at(key, text, start, first, text.len - SAMPLE_BYTES - k * kept->step);
    }
}

void key_outline_shrink(struct key_outline *outline)
{
    if (outline->count > FIELDS_MIN)
        resize(outline, outline->count);
}

void key_outline_free(struct key_outline *outline)
{
    free(outline->fields);
    *outline = (struct key_outline){};
}
