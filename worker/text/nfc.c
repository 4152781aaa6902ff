/* Works on one cluster, a character and the marks after it, at a time. utf8proc_map() would lose
 * the offsets, and it orders a run of marks in quadratic time. */
#include "worker/text/nfc.h"

#include <utf8proc.h>

#include "worker/text/utf8.h"

enum { FIRST_MARK = 0x300, DECOMPOSITION_MAX = 4, COMBINING_CLASSES = 256 };

struct edit {
    uint32_t start, end;
    uint32_t normal_start, normal_end;
};

/* Only marks and Hangul vowels and finals are reordered, or compose with what precedes them. */
static bool joins_previous(int32_t code)
{
    if (code < FIRST_MARK)
        return false;
    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ||
           (code >= 0x1161 && code <= 0x1175) || (code >= 0x11a8 && code <= 0x11c2);
}

static int combining_class(int32_t code)
{
    return utf8proc_get_property(code)->combining_class;
}

/* A stable counting sort by combining class. */
static void sort_marks(int32_t *marks, size_t count, int32_t *sorted)
{
    uint32_t starts[COMBINING_CLASSES + 1] = {};
    for (size_t i = 0; i < count; i++)
        starts[combining_class(marks[i]) + 1]++;
    for (size_t i = 1; i < COMBINING_CLASSES; i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++)
        sorted[starts[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, sorted, count * sizeof *marks);
}

/* The cluster in NFC, borrowed until the next call. Its data is null when out of memory. */
static struct str normalise_cluster(struct nfc *nfc, struct str cluster)
{
    size_t size = (utf8_count(cluster) * DECOMPOSITION_MAX + 1) * sizeof(int32_t);
    int32_t *codes = (void *)buf_reserve(&nfc->codes, size);
    int32_t *sorted = (void *)buf_reserve(&nfc->sorted, size);
    if (!codes || !sorted)
        return (struct str){};

    size_t count = 0;
    for (size_t at = 0; at < cluster.len;)
        count += (size_t)utf8proc_decompose_char(utf8_next(cluster, &at), codes + count,
                                                 DECOMPOSITION_MAX, UTF8PROC_DECOMPOSE, nullptr);
    for (size_t start = 0, end; start < count; start = end + 1) {
        for (end = start; end < count && combining_class(codes[end]);)
            end++;
        if (end - start > 1)
            sort_marks(codes + start, end - start, sorted);
    }
    ssize_t len = utf8proc_reencode(codes, (ssize_t)count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    return (struct str){(const char *)codes, (size_t)len};
}

/* Whether a character with no marks after it is certainly in NFC already. */
static bool is_stable_alone(int32_t code)
{
    return code < FIRST_MARK || utf8proc_get_property(code)->decomp_seqindex == UINT16_MAX;
}

int nfc_apply(struct nfc *nfc, struct str text, struct str *normal)
{
    buf_clear(&nfc->text);
    buf_clear(&nfc->edits);
    buf_clear(&nfc->codes);
    buf_clear(&nfc->sorted);
    size_t copied = 0;
    for (size_t start = 0, end = 0; start < text.len; start = end) {
        bool stable = is_stable_alone(utf8_next(text, &end));
        for (size_t after = end; end < text.len && joins_previous(utf8_next(text, &after));) {
            end = after;
            stable = false;
        }
        if (stable)
            continue;
        struct str cluster = {text.data + start, end - start};
        struct str composed = normalise_cluster(nfc, cluster);
        if (!composed.data)
            return -1;
        if (str_equal(composed, cluster))
            continue;
        buf_append(&nfc->text, text.data + copied, start - copied);
        struct edit edit = {start, end, nfc->text.len, nfc->text.len + composed.len};
        buf_append(&nfc->edits, &edit, sizeof edit);
        buf_put(&nfc->text, composed);
        copied = end;
    }
    if (copied)
        buf_put(&nfc->text, str_skip(text, copied));
    *normal = copied ? buf_str(&nfc->text) : text;
    return nfc->text.failed || nfc->edits.failed ? -1 : 0;
}

void nfc_restore_offsets(const struct nfc *nfc, uint32_t *offsets, size_t count)
{
    const struct edit *edits = (const struct edit *)nfc->edits.data;
    size_t edit_count = nfc->edits.len / sizeof *edits, begun = 0;
    for (size_t i = 0; i < count; i++) {
        while (begun < edit_count && edits[begun].normal_start <= offsets[i])
            begun++;
        if (!begun)
            continue;
        const struct edit *last = &edits[begun - 1];
        offsets[i] =
            offsets[i] < last->normal_end ? last->start : last->end + offsets[i] - last->normal_end;
    }
}

void nfc_free(struct nfc *nfc)
{
    buf_free(&nfc->text);
    buf_free(&nfc->edits);
    buf_free(&nfc->codes);
    buf_free(&nfc->sorted);
}
