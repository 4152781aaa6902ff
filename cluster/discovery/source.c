#include "cluster/discovery/source.h"

#include "common/clock.h"
#include "common/log.h"

const char *const ip_family_names[] = {"ipv4", "ipv6", nullptr};

void source_take(struct source *source, struct buf *members)
{
    if (members->failed) {
        buf_free(members);
        source_fail(source, &(struct error){"out of memory"});
        return;
    }
    members_settle(members, source->settings->ip_family);
    buf_free(&source->members);
    source->members = *members;
    source->has_changed = source->has_answered = true;
    source->heard_us = clock_now_us();
}

void source_fail(struct source *source, const struct error *failure)
{
    if (strcmp(source->failure.message, failure->message) != 0)
        log_warn("discovery of %s fails, and its workers stay as they are: %s", source->name,
                 failure->message);
    source->failure = *failure;
    source->failures++;
}

void source_recover(struct source *source)
{
    if (*source->failure.message)
        log_info("discovery of %s works again", source->name);
    *source->failure.message = '\0';
}

void source_advise(struct source *source, const struct error *advice)
{
    if (*advice->message && strcmp(source->advice.message, advice->message) != 0)
        log_warn("discovery of %s: %s", source->name, advice->message);
    source->advice = *advice;
}
