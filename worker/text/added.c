#include "worker/text/added.h"

#include <utf8proc.h>

#include "worker/text/utf8.h"

/* Links count from 1; 0 is none. */
struct node {
    uint32_t child, sibling;
    char byte;
    bool ends_token;
    struct added_token token;
};

static struct node *node_at(const struct added_set *set, uint32_t link)
{
    return (struct node *)set->nodes.data + (link - 1);
}

int added_put(struct added_set *set, struct str text, struct added_token token)
{
    /* Reserved first, so that `link` stays valid as nodes are added. */
    if (!buf_reserve(&set->nodes, text.len * sizeof(struct node)))
        return -1;
    uint32_t *link = &set->roots[(uint8_t)text.data[0]];
    for (size_t i = 0;; i++) {
        while (*link && node_at(set, *link)->byte != text.data[i])
            link = &node_at(set, *link)->sibling;
        if (!*link) {
            buf_append(&set->nodes, &(struct node){.byte = text.data[i]}, sizeof(struct node));
            *link = (uint32_t)(set->nodes.len / sizeof(struct node));
        }
        struct node *node = node_at(set, *link);
        if (i + 1 == text.len) {
            node->ends_token = true;
            node->token = token;
            return 0;
        }
        link = &node->child;
    }
}

/* The longest token that `text` starts with, and its length in `*len`; or null. */
static struct node *longest_prefix(const struct added_set *set, struct str text, size_t *len)
{
    struct node *longest = nullptr;
    uint32_t link = text.len ? set->roots[(uint8_t)text.data[0]] : 0;
    for (size_t i = 0; link && i < text.len;) {
        struct node *node = node_at(set, link);
        if (node->byte != text.data[i]) {
            link = node->sibling;
            continue;
        }
        i++;
        link = node->child;
        if (node->ends_token) {
            longest = node;
            *len = i;
        }
    }
    return longest;
}

static struct node *find_exact(const struct added_set *set, struct str text)
{
    size_t len = 0;
    struct node *node = longest_prefix(set, text, &len);
    return len == text.len ? node : nullptr;
}

void added_remove(struct added_set *set, struct str text)
{
    struct node *node = find_exact(set, text);
    if (node)
        node->ends_token = false;
}

int32_t added_find(const struct added_set *set, struct str text)
{
    const struct node *node = find_exact(set, text);
    return node ? node->token.id : -1;
}

void added_free(struct added_set *set)
{
    buf_free(&set->nodes);
}

/* `\w` as UTS #18 has it: letters, marks, digits, connectors, joiners and enclosed letters. */
static bool is_word(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || code == 0x200c || code == 0x200d ||
           (code >= 0x24b6 && code <= 0x24e9) ||
           (code >= 0x1f130 && code <= 0x1f189 && (code - 0x1f130) % 32 < 26);
}

static bool touches_word(struct str text, size_t start, size_t end)
{
    return (start && is_word(utf8_previous(text, &start))) ||
           (end < text.len && is_word(utf8_next(text, &end)));
}

bool added_next(const struct added_set *set, struct str text, struct added_match *match)
{
    for (size_t start = match->resume; start < text.len; start++) {
        if (!set->roots[(uint8_t)text.data[start]])
            continue;
        size_t len = 0;
        const struct node *node = longest_prefix(set, str_skip(text, start), &len);
        if (!node)
            continue;
        size_t end = start + len;
        if (node->token.single_word && touches_word(text, start, end)) {
            start = end - 1;
            continue;
        }

        match->resume = end;
        if (node->token.lstrip)
            for (size_t at = start; at > match->end && utf8_is_space(utf8_previous(text, &at));)
                start = at;
        if (node->token.rstrip) {
            end = MAX(end, match->end);
            for (size_t at = end; at < text.len && utf8_is_space(utf8_next(text, &at));)
                end = at;
        }
        match->id = node->token.id;
        match->start = start;
        match->end = end;
        return true;
    }
    return false;
}
