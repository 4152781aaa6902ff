#include "router/semantic/wording.h"

#include <ctype.h>
#include <xxhash.h>

enum { WORD_BYTES_MAX = 32 };
/* Allows for an embedder whose rounding varies with its batch. */
constexpr double SAME_VECTOR_COSINE = 0.9999;
#define APOSTROPHE "\u2019"

enum kind { SPACE, LETTER, DIGIT, SYMBOL, IDEOGRAPH };

struct character {
    enum kind kind;
    struct str text;
};

/* The first range that fits counts. All else is taken for letters. */
static const struct {
    uint32_t first, last;
    enum kind kind;
} blocks[] = {
    {0xa2, 0xa5, SYMBOL},        /* currencies */
    {0xb0, 0xb3, SYMBOL},        /* degree, plus or minus, powers */
    {0xbc, 0xbe, SYMBOL},        /* fractions */
    {0x80, 0xbf, SPACE},         /* other punctuation */
    {0xd7, 0xd7, SYMBOL},        /* times */
    {0xf7, 0xf7, SYMBOL},        /* divided by */
    {0x660, 0x669, DIGIT},       /* Arabic */
    {0x6f0, 0x6f9, DIGIT},       /* Persian */
    {0x966, 0x96f, DIGIT},       /* Devanagari */
    {0x2000, 0x206f, SPACE},     /* quotes and dashes */
    {0x2070, 0x2bff, SYMBOL},    /* currencies, arrows, mathematics */
    {0x3000, 0x303f, SPACE},     /* CJK punctuation */
    {0x3040, 0x9fff, IDEOGRAPH}, /* written without spaces, so each is a word */
    {0xff10, 0xff19, DIGIT},     /* full width */
    {0xff01, 0xff1f, SPACE},     /* full-width punctuation */
    {0x1f000, 0x1faff, SYMBOL},  /* emoji */
};

static enum kind kind_of_ascii(unsigned char byte)
{
    return isalpha(byte)                            ? LETTER
           : isdigit(byte)                          ? DIGIT
           : byte && strchr("+*/<=>^%&|~#$@", byte) ? SYMBOL
                                                    : SPACE;
}

/* The first of `spelt`, which is UTF-8. What is still escaped is a control or a quote. */
static struct character first_character(struct str spelt)
{
    if (!spelt.len)
        return (struct character){SPACE, spelt};
    unsigned char lead = (unsigned char)spelt.data[0];
    if (lead == '\\')
        return (struct character){
            SPACE, {spelt.data, MIN(spelt.len, str_starts(spelt, "\\u") ? (size_t)6 : 2)}};
    if (lead < 0x80)
        return (struct character){kind_of_ascii(lead), {spelt.data, 1}};
    struct str text = {spelt.data, MIN(spelt.len, (size_t)(2 + (lead >= 0xe0) + (lead >= 0xf0)))};
    uint32_t code = lead & 0x7f >> text.len;
    for (size_t i = 1; i < text.len; i++)
        code = code << 6 | (text.data[i] & 0x3f);
    for (size_t i = 0; i < COUNT(blocks); i++)
        if (code >= blocks[i].first && code <= blocks[i].last)
            return (struct character){blocks[i].kind, text};
    return (struct character){LETTER, text};
}

static bool is_apostrophe(struct str text)
{
    return str_is(text, "'") || str_is(text, APOSTROPHE);
}

/* The word is in lower case, without apostrophes. One that outgrows `room` goes on as another. */
static struct str take_word(struct str *rest, char room[WORD_BYTES_MAX])
{
    size_t len = 0;
    for (struct character next = first_character(*rest);
         (next.kind == LETTER || is_apostrophe(next.text)) && len + next.text.len <= WORD_BYTES_MAX;
         next = first_character(*rest)) {
        for (size_t i = 0; next.kind == LETTER && i < next.text.len; i++)
            room[len++] = (char)tolower((unsigned char)next.text.data[i]);
        *rest = str_skip(*rest, next.text.len);
    }
    return (struct str){room, len};
}

/* With its decimal point, since 1.5 is not "1, 5". */
static struct str take_number(struct str *rest)
{
    const char *start = rest->data;
    for (;;) {
        struct str ahead = str_skip(*rest, str_starts(*rest, "."));
        struct character next = first_character(ahead);
        if (next.kind != DIGIT)
            return (struct str){start, (size_t)(rest->data - start)};
        *rest = str_skip(ahead, next.text.len);
    }
}

/* A prefix also catches words that negate nothing, such as "unit", which costs only hits. */
static bool negates(struct str word)
{
    static const char *const words[] = {
        "not",     "no",      "never",  "nor",      "neither", "nobody", "nothing", "nowhere",
        "without", "except",  "cannot", "cant",     "dont",    "doesnt", "didnt",   "isnt",
        "arent",   "wasnt",   "werent", "wont",     "hasnt",   "havent", "hadnt",   "aint",
        "wouldnt", "couldnt", "mustnt", "shouldnt", "neednt",  "shant",
    };
    static const char *const prefixes[] = {"un", "non", "dis", "anti"};
    for (size_t i = 0; i < COUNT(words); i++)
        if (str_is(word, words[i]))
            return true;
    for (size_t i = 0; i < COUNT(prefixes); i++)
        if (str_starts(word, prefixes[i]))
            return true;
    return false;
}

static void put_sign(struct buf *signs, struct str sign)
{
    buf_put(signs, sign);
    buf_put(signs, STR(" "));
}

/* Takes the next word, number or other character. Returns it, or nothing if it has no meaning. */
static struct str take_token(struct str *rest, char room[WORD_BYTES_MAX], bool after_letter,
                             struct buf *signs)
{
    struct character next = first_character(*rest);
    struct str after = str_skip(*rest, next.text.len);
    if (next.kind == LETTER) {
        struct str word = take_word(rest, room);
        if (negates(word))
            put_sign(signs, STR("not"));
        word.len -= word.len > 1 && word.data[word.len - 1] == 's';
        return word;
    }
    enum kind following = first_character(after).kind;
    if (next.kind == DIGIT || (str_is(next.text, ".") && following == DIGIT && !after_letter)) {
        struct str number = take_number(rest);
        put_sign(signs, number);
        return number;
    }
    *rest = after;
    bool is_minus =
        str_is(next.text, "-") && !after_letter && first_character(str_trim(after)).kind == DIGIT;
    if (next.kind == SYMBOL || is_minus || (str_is(next.text, "!") && str_starts(after, "=")))
        put_sign(signs, next.text);
    else if (next.kind == SPACE)
        return STR("");
    return next.text;
}

static void rank_words(struct wording_word *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < count; j++) {
            words[i].count += words[j].stem == words[i].stem;
            words[i].rank += words[j].stem == words[i].stem && j < i;
        }
    }
}

size_t wording_read(struct str spelt, struct wording_word words[WORDING_WORDS_MAX],
                    struct buf *signs)
{
    size_t count = 0;
    for (bool after_letter = false; spelt.len;) {
        char room[WORD_BYTES_MAX];
        struct str token = take_token(&spelt, room, after_letter, signs);
        after_letter = token.data == room;
        if (token.len && count == WORDING_WORDS_MAX)
            put_sign(signs, token);
        else if (token.len)
            words[count++] =
                (struct wording_word){.stem = (uint32_t)XXH3_64bits(token.data, token.len)};
    }
    rank_words(words, count);
    return count;
}

enum { NOWHERE = -1 };

/* Where the same repeat of the same word stands in `other`. */
static int place_in(struct wording other, struct wording_word word)
{
    for (size_t i = 0; i < other.count; i++)
        if (other.words[i].stem == word.stem && other.words[i].rank == word.rank)
            return (int)i;
    return NOWHERE;
}

static bool is_reversed(struct wording one, struct wording other)
{
    /* Places in `other`: of each word, and the first of any word after it. */
    int places[WORDING_WORDS_MAX], first_of_later[WORDING_WORDS_MAX];
    int first = WORDING_WORDS_MAX, last_of_earlier = NOWHERE;
    for (size_t i = one.count; i--;) {
        first_of_later[i] = first;
        places[i] = place_in(other, one.words[i]);
        /* Unless both have as many, there is no telling which repeat is which. */
        if (places[i] != NOWHERE && other.words[places[i]].count != one.words[i].count)
            places[i] = NOWHERE;
        first = places[i] == NOWHERE ? first : MIN(first, places[i]);
    }
    for (size_t i = 0; i < one.count; i++) {
        for (int between = first_of_later[i] + 1; between < last_of_earlier; between++)
            if (other.words[between].stem == one.words[i].stem)
                return true;
        last_of_earlier = MAX(last_of_earlier, places[i]);
    }
    return false;
}

bool wording_agrees(struct wording one, struct wording other, double cosine)
{
    size_t shared = 0;
    for (size_t i = 0; i < one.count; i++)
        shared += place_in(other, one.words[i]) != NOWHERE;
    bool same_words = shared == one.count && shared == other.count;
    return 2 * shared >= MIN(one.count, other.count) &&
           (same_words || cosine < SAME_VECTOR_COSINE) && !is_reversed(one, other);
}
