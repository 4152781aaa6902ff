/* What is left of a prompt when its text is gone: enough to say where two prompts part, and how
 * much they have in common after that. A key's hashes cannot, since each covers all before it.
 *
 *   options   tools[0] tools[1]   system        messages[0]  messages[1] ...
 *   a print   a print  a print    a print       a print      a print         whatever came before
 *   each                          . . . . . .                                samples of a long text
 *
 * It is filled in while the key is built, from the hashes that the key needs anyway. */
#pragma once

#include "proto/key.h"

enum {
    KEY_OPTIONS = 8,       /* the first is the cache salt */
    KEY_FIELDS_MAX = 4096, /* later ones are folded into the last */
    KEY_TEXTS = 4,
    KEY_LONG_TEXT_BYTES = 384,
    KEY_SAMPLES = 8,
};

/* The members of a body that make its scope. */
extern const char *const key_option_names[KEY_OPTIONS];

enum key_field_kind {
    KEY_FIELD_TOOL,
    KEY_FIELD_SYSTEM,  /* `system` or `instructions` */
    KEY_FIELD_CONTENT, /* a message whose text is all in `content` */
    KEY_FIELD_MESSAGE, /* any other */
    KEY_FIELD_BARE,    /* `prompt`, or an `input` that is no conversation */
    KEY_FIELD_PIECE,   /* of the content of the next field that is not a piece */
};

/* Where a text lies: the opening runs from the tools to the first reply. */
enum key_zone { KEY_ZONE_TOOLS, KEY_ZONE_OPENING, KEY_ZONE_TURNS };

struct key_field {
    uint32_t print : 28, kind : 3, reply : 1;
    uint32_t end; /* the prompt's weight through this field */
};

struct key_sample {
    uint32_t print;  /* of a few bytes here */
    uint32_t prefix; /* of the whole blocks before them */
};

/* Sample k lies k steps from its end of the text. Those from the tail survive any change of length
 * above them. Those from the head start at a sentence, so they survive a small one. */
struct key_text {
    uint32_t field, start, bytes; /* `start` is a weight */
    uint32_t step;                /* a power of two, so that unlike lengths share offsets */
    struct key_sample head[KEY_SAMPLES], tail[KEY_SAMPLES];
};

/* A zeroed one is empty. */
struct key_outline {
    uint32_t options[KEY_OPTIONS]; /* 0 where absent */
    struct key_field *fields;
    uint32_t count, capacity, text_count;
    bool failed;                      /* memory ran out, so fields are missing */
    struct key_text texts[KEY_TEXTS]; /* roughly the longest, in no order */
};

/* How many samples each end of the text has. */
static inline uint32_t key_text_samples(const struct key_text *text)
{
    return (text->bytes - KEY_LONG_TEXT_BYTES / 4) / text->step + 1;
}

/* Keeps its memory. */
void key_outline_clear(struct key_outline *outline);
void key_outline_add_field(struct key_outline *outline, struct key_field field);
/* For a long text that has just gone into `key`, from the weight `start` and the block `first`. */
void key_outline_add_text(struct key_outline *outline, const struct key *key, struct str text,
                          enum key_zone zone, uint32_t start, size_t first);
void key_outline_shrink(struct key_outline *outline);
void key_outline_free(struct key_outline *outline);
