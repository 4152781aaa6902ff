#include "worker/text/words.h"

/* Only these patterns are accepted: `tokenizers` runs Oniguruma, whose syntax differs quietly from
 * PCRE2's, and these are known to mean the same in both and to take linear time. */
#define GPT2(space, other)                                                                         \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^" space "\\p{L}\\p{N}]+|" space "+(?!" other  \
    ")|" space "+"
#define TIKTOKEN(digits, space, other)                                                             \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}" digits "| ?[^" space       \
    "\\p{L}\\p{N}]+[\\r\\n]*|" space "*[\\r\\n]+|" space "+(?!" other ")|" space "+"

/* PCRE2's `\s` also takes U+180E, which is no longer white space. */
#define SPACE "\\p{White_Space}"
#define OTHER "\\P{White_Space}"

static const struct {
    const char *published, *compiled;
} patterns[] = {
    [WORDS_GPT2] = {GPT2("\\s", "\\S"), GPT2(SPACE, OTHER)},
    [WORDS_QWEN2] = {TIKTOKEN("", "\\s", "\\S"), TIKTOKEN("", SPACE, OTHER)},
    [WORDS_LLAMA3] = {TIKTOKEN("{1,3}", "\\s", "\\S"), TIKTOKEN("{1,3}", SPACE, OTHER)},
    [WORDS_DIGIT] = {"\\p{N}", "\\p{N}"},
    [WORDS_DIGITS] = {"\\p{N}+", "\\p{N}+"},
};

static int fail_pcre2(int code, struct error *error)
{
    PCRE2_UCHAR message[128];
    pcre2_get_error_message(code, message, sizeof message);
    return error_set(error, "PCRE2 cannot compile the pre-tokenizer: %s", (char *)message);
}

int words_add(struct words *words, enum words_pattern pattern, struct error *error)
{
    if (words->stage_count == WORDS_STAGES_MAX)
        return error_set(error, "more than %d pre-tokenizers", WORDS_STAGES_MAX);
    if (!words->limits && !(words->limits = pcre2_match_context_create(nullptr)))
        return error_set(error, "out of memory");
    /* A long run of spaces is backed over once, a step a character. */
    pcre2_set_match_limit(words->limits, UINT32_MAX);

    int code;
    PCRE2_SIZE offset;
    pcre2_code *stage = pcre2_compile((PCRE2_SPTR)patterns[pattern].compiled, PCRE2_ZERO_TERMINATED,
                                      PCRE2_UTF | PCRE2_UCP, &code, &offset, nullptr);
    if (!stage)
        return fail_pcre2(code, error);
    words->stages[words->stage_count++] = stage;
    code = pcre2_jit_compile(stage, PCRE2_JIT_COMPLETE);
    return code ? fail_pcre2(code, error) : 0;
}

static bool is_set(const struct jvalue *stage, const char *flag)
{
    return jvalue_is(jvalue_get(stage, flag), JVALUE_TRUE);
}

static int load_split(struct words *words, const struct jvalue *stage, struct error *error)
{
    struct str behavior = jvalue_text(jvalue_get(stage, "behavior"));
    if (!str_is(behavior, "Isolated") || is_set(stage, "invert"))
        return error_set(error, "a Split with behavior %.*s%s is not supported", STR_FMT(behavior),
                         is_set(stage, "invert") ? ", inverted," : "");
    const struct jvalue *pattern = jvalue_get(stage, "pattern");
    for (size_t i = 0; i < COUNT(patterns); i++)
        if (str_is(jvalue_text(jvalue_get(pattern, "Regex")), patterns[i].published))
            return words_add(words, (enum words_pattern)i, error);
    return error_set(
        error, "a Split pattern other than GPT-2's, Llama 3's or Qwen2's is not supported: %.*s",
        STR_FMT(jvalue_text(jvalue_first(pattern))));
}

static int load_stage(struct words *words, const struct jvalue *stage, bool is_last,
                      struct error *error)
{
    struct str type = jvalue_text(jvalue_get(stage, "type"));
    const struct jvalue *stages = jvalue_get(stage, "pretokenizers");
    if (str_is(type, "Sequence") && jvalue_first(stages)) {
        JVALUE_EACH (inner, stages)
            if (load_stage(words, inner, is_last && !jvalue_next(stages, inner), error))
                return -1;
        return 0;
    }
    if (str_is(type, "ByteLevel") && is_last) {
        if (is_set(stage, "add_prefix_space"))
            return error_set(error, "`add_prefix_space` is not supported");
        return jvalue_is(jvalue_get(stage, "use_regex"), JVALUE_FALSE)
                   ? 0
                   : words_add(words, WORDS_GPT2, error);
    }
    if (str_is(type, "Split") && !is_last)
        return load_split(words, stage, error);
    if (str_is(type, "Digits") && !is_last)
        return words_add(words, is_set(stage, "individual_digits") ? WORDS_DIGIT : WORDS_DIGITS,
                         error);
    return error_set(
        error,
        "pre-tokenizer \"%.*s\" is not supported here: only Split and Digits, then one ByteLevel",
        STR_FMT(type));
}

int words_load(struct words *words, const struct jvalue *pre_tokenizer, struct error *error)
{
    return load_stage(words, pre_tokenizer, true, error);
}

void words_free(struct words *words)
{
    for (size_t i = 0; i < words->stage_count; i++)
        pcre2_code_free(words->stages[i]);
    pcre2_match_context_free(words->limits);
}

struct cutter {
    const struct words *words;
    pcre2_match_data *match;
    const PCRE2_SIZE *found;
    words_fn *on_word;
    void *context;
};

/* Matches and the gaps between them are both pieces. No pattern matches the empty string. */
static int cut(const struct cutter *cutter, size_t stage, struct str text)
{
    if (stage == cutter->words->stage_count) {
        cutter->on_word(cutter->context, text);
        return 0;
    }
    for (size_t at = 0; at < text.len;) {
        int code = pcre2_jit_match(cutter->words->stages[stage], (PCRE2_SPTR)text.data, text.len,
                                   at, 0, cutter->match, cutter->words->limits);
        if (code < 0)
            return code == PCRE2_ERROR_NOMATCH ? cut(cutter, stage + 1, str_skip(text, at)) : code;
        size_t edges[] = {cutter->found[0], cutter->found[1]};
        for (size_t i = 0; i < COUNT(edges); at = edges[i++]) {
            struct str piece = {text.data + at, edges[i] - at};
            code = piece.len ? cut(cutter, stage + 1, piece) : 0;
            if (code)
                return code;
        }
    }
    return 0;
}

int words_cut(const struct words *words, pcre2_match_data *match, struct str text,
              words_fn *on_word, void *context)
{
    struct cutter cutter = {words, match, pcre2_get_ovector_pointer(match), on_word, context};
    return cut(&cutter, 0, text);
}
