#include "router/insight/overlap.h"

#include <stdio.h>

/* Keeps the work linear, whatever the order of the fields. */
enum { SEARCHES_MAX = 64 };

static uint32_t start_of(const struct key_outline *outline, uint32_t field)
{
    return field ? outline->fields[field - 1].end : 0;
}

static uint32_t replies_from(const struct key_outline *outline, uint32_t field)
{
    uint32_t end = field;
    while (end < outline->count && outline->fields[end].reply)
        end++;
    return start_of(outline, end) - start_of(outline, field);
}

/* In bytes of a text; `common` includes `shared`. */
struct text_overlap {
    uint32_t shared, common;
};

static struct text_overlap compare_texts(const struct key_text *now, const struct key_text *earlier)
{
    uint32_t step = MAX(now->step, earlier->step), bytes = MIN(now->bytes, earlier->bytes);
    uint32_t shared = 0, heads = 0, tails = 0, reach = 0;
    bool moved = false;
    for (uint32_t i = step / now->step, j = step / earlier->step, k = 1;
         k * i < key_text_samples(now) && k * j < key_text_samples(earlier); k++) {
        struct key_sample a = now->head[k * i], b = earlier->head[k * j];
        reach += step;
        heads += a.print == b.print ? step : 0;
        shared = a.print == b.print && a.prefix == b.prefix ? reach : shared;
        moved |= a.print == b.print && a.prefix != b.prefix;
        a = now->tail[k * i], b = earlier->tail[k * j];
        tails += a.print == b.print && a.prefix != b.prefix ? step : 0;
    }
    /* A like ending alone is only a footer. */
    if (!moved && !tails)
        return (struct text_overlap){shared, shared};
    uint32_t common = MAX(heads, shared + tails);
    bool throughout = common >= reach && now->tail[0].print == earlier->tail[0].print;
    return (struct text_overlap){shared, throughout ? bytes : MIN(common + step / 2, bytes)};
}

/* For a text whose field as a whole is not in the earlier prompt. */
static void add_text(struct overlap *overlap, const struct key_text *text,
                     const struct key_outline *earlier)
{
    struct text_overlap best = {};
    for (size_t i = 0; i < earlier->text_count; i++) {
        const struct key_text *other = &earlier->texts[i];
        if (other->field < overlap->field)
            continue;
        struct text_overlap found = compare_texts(text, other);
        best = found.common > best.common ? found : best;
    }
    if (best.shared)
        overlap->shared = MAX(overlap->shared, text->start + best.shared);
    overlap->moved += best.common - best.shared;
}

/* Follows the earlier prompt's fields, which mostly come in runs, shifted or not. */
struct cursor {
    const struct key_outline *earlier;
    uint32_t first, next;
    uint32_t strangers, searches; /* unmatched in a row; and made in all */
};

/* Whether the earlier prompt has a field like the one at `index`. If so, `next` is just past it. */
static bool advance(struct cursor *cursor, uint32_t index, uint32_t print)
{
    const struct key_field *fields = cursor->earlier->fields;
    uint32_t count = cursor->earlier->count, at = cursor->next++;
    if (at >= count || fields[at].print != print)
        at = index;
    if (at >= count || fields[at].print != print) {
        /* Ever more seldom, since unrelated conversations never meet again. */
        uint32_t strangers = cursor->strangers++;
        if (strangers & (strangers - 1) || cursor->searches++ >= SEARCHES_MAX)
            return false;
        for (at = cursor->first; at < count && fields[at].print != print;)
            at++;
        if (at == count)
            return false;
    }
    cursor->next = at + 1;
    cursor->strangers = 0;
    return true;
}

static void add_later_fields(struct overlap *overlap, const struct key_outline *now,
                             const struct key_outline *earlier)
{
    struct cursor cursor = {earlier, .first = overlap->field, .next = overlap->field};
    uint32_t moved = 0;
    bool in_answer = false;
    for (uint32_t i = overlap->field, start = start_of(now, i); i < now->count;
         start = now->fields[i++].end) {
        /* It counts once, even if it repeats an earlier reply. */
        if ((in_answer &= now->fields[i].reply))
            continue;
        if (advance(&cursor, i, now->fields[i].print)) {
            moved += now->fields[i].end - start;
            if ((in_answer = cursor.next == earlier->count))
                overlap->answer = replies_from(now, i + 1);
            continue;
        }
        for (size_t j = 0; j < now->text_count; j++)
            if (now->texts[j].field == i)
                add_text(overlap, &now->texts[j], earlier);
    }
    overlap->moved_fields = moved;
    overlap->moved += moved;
}

/* The tool, system prompt or message that a field is, or is a piece of. */
static struct key_field whole_of(const struct key_outline *outline, uint32_t field)
{
    while (field + 1 < outline->count && outline->fields[field].kind == KEY_FIELD_PIECE)
        field++;
    struct key_field whole = outline->fields[field];
    if (whole.kind == KEY_FIELD_PIECE) /* its end is past KEY_FIELDS_MAX */
        whole.kind = KEY_FIELD_MESSAGE;
    return whole;
}

/* Where one prompt has a tool or a system prompt and the other has gone on, that is the place. */
static struct place place_of(const struct key_outline *now, const struct key_outline *earlier,
                             uint32_t field, enum api api)
{
    /* One may have a further piece where the other has gone on to its next message. */
    if (field && (now->fields[field - 1].kind == KEY_FIELD_PIECE) !=
                     (earlier->fields[field - 1].kind == KEY_FIELD_PIECE))
        field--;
    struct key_field ours = whole_of(now, field), theirs = whole_of(earlier, field);
    enum key_field_kind kind = MIN(ours.kind, theirs.kind);
    if (kind == KEY_FIELD_TOOL)
        return (struct place){.sort = PLACE_FIELD, .kind = kind, .index = field, .api = api};
    if (kind != KEY_FIELD_SYSTEM)
        kind = ours.kind == KEY_FIELD_CONTENT &&
                       (theirs.kind != ours.kind || theirs.reply != ours.reply)
                   ? KEY_FIELD_MESSAGE
                   : ours.kind;
    struct place place = {.sort = PLACE_FIELD, .kind = kind, .api = api};
    for (uint32_t i = 0; kind != KEY_FIELD_SYSTEM && i < field; i++)
        place.index +=
            now->fields[i].kind == KEY_FIELD_CONTENT || now->fields[i].kind == KEY_FIELD_MESSAGE;
    return place;
}

struct overlap overlap_of(const struct key_outline *now, const struct key_outline *earlier,
                          enum api api)
{
    uint32_t same = 0, both = MIN(now->count, earlier->count);
    while (same < both && now->fields[same].print == earlier->fields[same].print)
        same++;
    struct overlap overlap = {
        .shared = start_of(now, same), .continues = same == earlier->count, .field = same};
    if (overlap.continues)
        overlap.answer = replies_from(now, same);
    if (same < both) {
        overlap.place = place_of(now, earlier, same, api);
        add_later_fields(&overlap, now, earlier);
    }
    for (unsigned i = 0; i < KEY_OPTIONS; i++)
        if (now->options[i] != earlier->options[i])
            return (struct overlap){.moved = overlap.shared + overlap.moved,
                                    .answer = overlap.answer,
                                    .place = {.sort = PLACE_OPTION, .index = i}};
    return overlap;
}

const char *place_member(struct place place)
{
    bool responses = place.api == API_RESPONSES;
    if (place.sort == PLACE_OPTION)
        return key_option_names[place.index];
    if (place.kind == KEY_FIELD_TOOL)
        return "tools";
    if (place.kind == KEY_FIELD_SYSTEM)
        return responses ? "instructions" : "system";
    if (responses || place.api == API_EMBEDDINGS)
        return "input";
    return place.api == API_COMPLETIONS ? "prompt" : "messages";
}

const char *place_format(struct place place, char text[PLACE_TEXT_BYTES])
{
    if (place.sort == PLACE_OPTION || place.kind == KEY_FIELD_SYSTEM ||
        place.kind == KEY_FIELD_BARE)
        snprintf(text, PLACE_TEXT_BYTES, "%s", place_member(place));
    else
        snprintf(text, PLACE_TEXT_BYTES, "%s[%u]%s", place_member(place), place.index,
                 place.kind == KEY_FIELD_CONTENT ? ".content" : "");
    return text;
}
