#include "worker/text/jinja/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "worker/text/jinja/pystr.h"
#include "worker/text/utf8.h"

struct lexer {
    struct run *run;
    struct str source; /* with a NUL after it, so that looking one byte ahead is safe */
    struct str rest;
    const struct token **tail;
};

static void advance(struct lexer *lexer, size_t count)
{
    for (size_t i = 0; i < count; i++)
        lexer->run->line += lexer->rest.data[i] == '\n';
    lexer->rest = str_skip(lexer->rest, count);
}

static bool take(struct lexer *lexer, const char *text)
{
    bool found = str_starts(lexer->rest, text);
    if (found)
        advance(lexer, strlen(text));
    return found;
}

static void skip_spaces(struct lexer *lexer)
{
    advance(lexer, lexer->rest.len - pystr_strip(lexer->rest, (struct str){}, STRIP_LEFT).len);
}

static struct token *add_token(struct lexer *lexer, enum token_type type, struct str text)
{
    struct token *token = run_alloc(lexer->run, 1, sizeof *token);
    *token = (struct token){.type = type, .line = lexer->run->line, .text = text, .next = token};
    *lexer->tail = token;
    lexer->tail = &token->next;
    return token;
}

static struct token *take_token(struct lexer *lexer, enum token_type type, size_t len)
{
    struct token *token = add_token(lexer, type, (struct str){lexer->rest.data, len});
    advance(lexer, len);
    return token;
}

/* Writes the character whose code is in the next `count` digits, and returns how many it read. */
static size_t write_coded(struct run *run, const char *digits, size_t count, int base)
{
    char copy[9] = {};
    size_t len = MIN(count, strspn(digits, base == 8 ? "01234567" : "0123456789abcdefABCDEF"));
    long code = strtol(memcpy(copy, digits, len), nullptr, base);
    if ((base == 16 && len < count) || code > INT32_MAX || !utf8proc_codepoint_valid((int32_t)code))
        run_fail(run, "a string has a broken escape");
    uint8_t bytes[4];
    run_write(run, (struct str){(char *)bytes, (size_t)utf8proc_encode_char((int32_t)code, bytes)});
    return len;
}

/* `after` follows a backslash. Returns how many of its bytes belong to the escape. */
static size_t write_escaped(struct run *run, const char *after)
{
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char *letter = *after ? strchr(letters, *after) : nullptr;
    if (letter) {
        run_write(run, (struct str){meanings + (letter - letters), 1});
        return 1;
    }
    if (*after == '\n')
        return 1;
    if (*after >= '0' && *after <= '7')
        return write_coded(run, after, 3, 8);
    if (*after == 'x' || *after == 'u' || *after == 'U')
        return 1 + write_coded(run, after + 1, *after == 'x' ? 2 : *after == 'u' ? 4 : 8, 16);
    if (*after == 'N')
        run_fail(run, "the escape `\\N` is not supported");
    run_write(run, STR("\\"));
    return 0;
}

static void lex_string(struct lexer *lexer)
{
    struct run *run = lexer->run;
    struct str rest = lexer->rest;
    size_t start = run->out->len, at = 1;
    while (rest.data[at] != rest.data[0]) {
        if (at == rest.len)
            run_fail(run, "a string is not closed");
        if (rest.data[at++] == '\\')
            at += write_escaped(run, rest.data + at);
        else
            run_write(run, (struct str){rest.data + at - 1, 1});
    }
    take_token(lexer, TOKEN_LITERAL, at + 1)->literal = value_string(run_take(run, start));
}

static void lex_number(struct lexer *lexer)
{
    const char *start = lexer->rest.data;
    char *end;
    errno = 0;
    struct value number = value_int(strtoll(start, &end, 10));
    /* After a dot it is an index, as in `pairs.0.1`. */
    if (start[-1] != '.' &&
        ((*end == '.' && isdigit((unsigned char)end[1])) || *end == 'e' || *end == 'E'))
        number = value_float(strtod(start, &end));
    if (errno)
        run_fail(lexer->run, "a number is out of range");
    take_token(lexer, TOKEN_LITERAL, (size_t)(end - start))->literal = number;
}

static void lex_token(struct lexer *lexer)
{
    static const char *const pairs[] = {"==", "!=", "<=", ">=", "//", "**"};
    const char *at = lexer->rest.data;
    if (*at == '"' || *at == '\'') {
        lex_string(lexer);
    } else if (isdigit((unsigned char)*at)) {
        lex_number(lexer);
    } else if (isalpha((unsigned char)*at) || *at == '_') {
        size_t len = 1;
        while (isalnum((unsigned char)at[len]) || at[len] == '_')
            len++;
        take_token(lexer, TOKEN_NAME, len);
    } else {
        /* Any other character is a symbol, for the parser to refuse. */
        size_t len = 0;
        utf8_next(lexer->rest, &len);
        for (size_t i = 0; i < COUNT(pairs); i++)
            if (str_starts(lexer->rest, pairs[i]))
                len = 2;
        take_token(lexer, TOKEN_SYMBOL, len);
    }
}

/* Takes the tag's end, if it is next, with the white space that it removes. */
static bool take_tag_end(struct lexer *lexer, const char *closer)
{
    char sign = lexer->rest.data[0];
    bool is_output = closer[0] == '}';
    bool is_signed = sign == '-' || (sign == '+' && !is_output);
    if (!str_starts(str_skip(lexer->rest, is_signed), closer))
        return false;
    advance(lexer, is_signed + strlen(closer));
    if (sign == '-')
        skip_spaces(lexer);
    else if (!is_signed && !is_output)
        take(lexer, "\n");
    return true;
}

static void lex_tag(struct lexer *lexer, const char *opener, const char *closer)
{
    add_token(lexer, TOKEN_SYMBOL, str_from(opener));
    for (int open_braces = 0;; lex_token(lexer)) {
        skip_spaces(lexer);
        if (!lexer->rest.len)
            run_fail(lexer->run, "`%s` is not closed", opener);
        if (open_braces <= 0 && take_tag_end(lexer, closer))
            break;
        open_braces += (lexer->rest.data[0] == '{') - (lexer->rest.data[0] == '}');
    }
    add_token(lexer, TOKEN_SYMBOL, str_from(closer));
}

static void skip_comment(struct lexer *lexer)
{
    for (; !take_tag_end(lexer, "#}"); advance(lexer, 1))
        if (!lexer->rest.len)
            run_fail(lexer->run, "a comment is not closed");
}

/* `text` without the white space that alone precedes a tag on its line. */
static struct str without_indent(const struct lexer *lexer, struct str text)
{
    const char *newline = memrchr(text.data, '\n', text.len);
    struct str line = str_skip(text, newline ? (size_t)(newline + 1 - text.data) : 0);
    bool starts_line = line.data == lexer->source.data || line.data[-1] == '\n';
    if (starts_line && !pystr_strip(line, (struct str){}, STRIP_LEFT).len)
        text.len -= line.len;
    return text;
}

static void lex_text_and_tag(struct lexer *lexer)
{
    struct str text = {lexer->rest.data, 0};
    const char *tag = text.data;
    for (; text.len < lexer->rest.len; text.len++, tag++)
        if (tag[0] == '{' && (tag[1] == '{' || tag[1] == '%' || tag[1] == '#'))
            break;
    advance(lexer, text.len);
    if (!lexer->rest.len) {
        add_token(lexer, TOKEN_TEXT, text);
        return;
    }

    advance(lexer, 2);
    if (take(lexer, "-"))
        text = pystr_strip(text, (struct str){}, STRIP_RIGHT);
    else if (!take(lexer, "+") && tag[1] != '{')
        text = without_indent(lexer, text);
    if (text.len)
        add_token(lexer, TOKEN_TEXT, text);
    if (tag[1] == '#')
        skip_comment(lexer);
    else if (tag[1] == '%')
        lex_tag(lexer, "{%", "%}");
    else
        lex_tag(lexer, "{{", "}}");
}

/* Jinja reads every line ending as a newline, and drops the file's last. */
static struct str clean_source(struct run *run, struct str source)
{
    if (str_starts(source, "\xef\xbb\xbf"))
        source = str_skip(source, 3);
    char *clean = run_alloc(run, source.len + 1, 1);
    size_t len = 0;
    for (size_t i = 0; i < source.len; i++) {
        if (source.data[i] == '\r')
            clean[len++] = '\n';
        else if (source.data[i] != '\n' || !i || source.data[i - 1] != '\r')
            clean[len++] = source.data[i];
    }
    if (len && clean[len - 1] == '\n')
        clean[--len] = '\0';
    return (struct str){clean, len};
}

const struct token *lexer_run(struct run *run, struct str source)
{
    if (!utf8_is_valid(source))
        run_fail(run, "the chat template is not valid UTF-8");
    const struct token *first = nullptr;
    source = clean_source(run, source);
    struct lexer lexer = {run, source, source, &first};
    run->line = 1;
    while (lexer.rest.len)
        lex_text_and_tag(&lexer);
    add_token(&lexer, TOKEN_END, STR("the end"));
    return first;
}
