#include "router/cli/explain_text.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "router/cli/explain_common.h"

enum { REACH_BYTES = 64 };

constexpr double NOISE_SHARE = 1e-4;
#define MONTH "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"

enum pattern { PATTERN_TIME, PATTERN_NUMBER, PATTERN_ID, PATTERN_COUNT };

static const char *const patterns[PATTERN_COUNT] = {
    [PATTERN_TIME] =
        ("\\b\\d{4}[-/]\\d\\d?[-/]\\d\\d?|\\b\\d\\d?[-/.]\\d\\d?[-/.]\\d{4}\\b"
         "|\\d\\d?:\\d\\d(?::\\d\\d(?:[.,]\\d+)?)?(?: ?[AaPp][Mm]\\b)?"
         "|\\b20\\d{6}T?\\d{6}|\\b1\\d{9}(?:\\d{3}){0,3}(?:\\.\\d+)?\\b"
         "|\\b" MONTH "\\.? +\\d\\d?\\b(?:, \\d{4})?|\\b\\d\\d? " MONTH "\\b(?: \\d{4})?"
         "|\\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\\b"
         "|\\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? (?=\\d|" MONTH ")"),
    [PATTERN_NUMBER] = "-?\\d+(?:\\.\\d+)?(?:[eE][-+]?\\d+)?",
    /* Whatever follows a label that says so, or a long word with a digit in it. */
    [PATTERN_ID] = ("(?i)(?:\\b|_)(?:id|uuid|nonce|session|trace)[\"']?\\s?[:=#]\\s?[\"']?[\\w-]+"
                    "|(?<![\\w-])(?=[\\w-]*\\d)[\\w-]{6,}"),
};

/* The match that has the byte at `offset`, or ends just before it; else {nullptr, 0}. */
static struct str match_at(enum pattern pattern, struct str text, size_t offset)
{
    static pcre2_code *compiled[PATTERN_COUNT];
    int code;
    size_t from = offset - MIN(offset, (size_t)REACH_BYTES), bad_at;
    if (!compiled[pattern])
        compiled[pattern] = pcre2_compile((PCRE2_SPTR)patterns[pattern], PCRE2_ZERO_TERMINATED, 0,
                                          &code, &bad_at, nullptr);
    pcre2_match_data *match = pcre2_match_data_create(1, nullptr);
    struct str found = {};
    while (!found.data && from <= offset &&
           pcre2_match(compiled[pattern], (PCRE2_SPTR)text.data,
                       MIN(text.len, offset + REACH_BYTES), from, 0, match, nullptr) > 0) {
        const size_t *span = pcre2_get_ovector_pointer(match);
        if (span[0] <= offset && offset <= span[1])
            found = (struct str){text.data + span[0], span[1] - span[0]};
        from = span[1];
    }
    pcre2_match_data_free(match);
    return found;
}

static bool both_match(enum pattern pattern, struct str now, struct str earlier, size_t offset)
{
    struct str a = match_at(pattern, now, offset), b = match_at(pattern, earlier, offset);
    return a.data && b.data && !str_equal(a, b);
}

static double number_at(struct str text, size_t offset, bool *has_point)
{
    char digits[2 * REACH_BYTES + 1] = "";
    struct str number = match_at(PATTERN_NUMBER, text, offset);
    strncat(digits, number.data, number.len);
    *has_point |= strchr(digits, '.') != nullptr;
    return strtod(digits, nullptr);
}

static bool is_float_noise(struct str now, struct str earlier, size_t offset)
{
    if (!both_match(PATTERN_NUMBER, now, earlier, offset))
        return false;
    bool has_point = false;
    double a = number_at(now, offset, &has_point), b = number_at(earlier, offset, &has_point);
    return has_point && fabs(a - b) <= NOISE_SHARE * fabs(a);
}

static bool starts_with_crlf(struct str one, struct str other)
{
    return str_starts(one, "\r\n") && str_starts(other, "\n");
}

static bool is_same_but_for_space(struct str a, struct str b)
{
    while ((a = str_trim(a)).len && (b = str_trim(b)).len && *a.data == *b.data) {
        a = str_skip(a, 1);
        b = str_skip(b, 1);
    }
    return !a.len && !str_trim(b).len;
}

static bool is_reordered_json(struct str now, struct str earlier, size_t offset)
{
    ptrdiff_t surplus[UCHAR_MAX + 1] = {};
    for (size_t i = offset; now.len == earlier.len && i < now.len; i++) {
        surplus[(unsigned char)now.data[i]]++;
        surplus[(unsigned char)earlier.data[i]]--;
    }
    for (size_t i = 0; i < COUNT(surplus); i++)
        if (surplus[i])
            return false;
    struct str near = str_clip(str_skip(now, offset), REACH_BYTES);
    return now.len == earlier.len && (str_contains(near, "\":") || str_contains(near, "':"));
}

static enum cause cause_at(struct str now, struct str earlier, size_t offset)
{
    struct str a = str_skip(now, offset), b = str_skip(earlier, offset);
    if (starts_with_crlf(a, b) || starts_with_crlf(b, a))
        return CAUSE_LINE_ENDINGS;
    if (both_match(PATTERN_TIME, now, earlier, offset))
        return CAUSE_TIMESTAMP;
    if (is_float_noise(now, earlier, offset))
        return CAUSE_FLOAT_NOISE;
    if (is_reordered_json(now, earlier, offset))
        return CAUSE_REORDERED_KEYS;
    if (both_match(PATTERN_ID, now, earlier, offset))
        return CAUSE_ID;
    return is_same_but_for_space(a, b) ? CAUSE_WHITE_SPACE : CAUSE_OTHER;
}

struct text_change text_compare(struct str now, struct str earlier)
{
    size_t head = common_text_head(now, earlier);
    return (struct text_change){cause_at(now, earlier, head), head};
}
