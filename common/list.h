/* An intrusive circular list. The head is a link too, and a link in no list points to itself. */
#pragma once

#include "common/base.h"

struct list {
    struct list *prev, *next;
};

/* The body may remove `link`, but no other. */
#define LIST_EACH(link, head)                                                                      \
    for (struct list * (link) = (head)->next, *link##_next = (link)->next; (link) != (head);       \
         (link) = link##_next, link##_next = (link)->next)

static inline void list_init(struct list *link)
{
    link->prev = link->next = link;
}

static inline bool list_empty(const struct list *head)
{
    return head->next == head;
}

/* Puts `link` just before `position`: at the tail, when that is the head. */
static inline void list_append(struct list *position, struct list *link)
{
    link->prev = position->prev;
    link->next = position;
    position->prev->next = link;
    position->prev = link;
}

static inline void list_remove(struct list *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    list_init(link);
}
