/* Gives each tenant a cache of its own, since a hit tells one tenant what another has sent. No I/O.
 */
#pragma once

#include "common/jread.h"

struct salt {
    char hex[64];
};

/* HMAC-SHA-256 of the tenant and the client's own salt, so the same on every router. Fails for a
 * body that is no object, whose own salt is no string, or that names a medium by `uuid`. */
int salt_make(struct salt *salt, struct str secret, struct str tenant, const struct jvalue *body,
              struct error *error);

/* Whether a member is a salt, or names an engine's state that no salt keeps apart. */
bool salt_withholds(struct str name);

/* Edits `text`, which `body` was borrowed from, and so ends the life of its values. Members that
 * are withheld become spaces, and ours goes last. Out of memory marks `text` as failed.
 */
void salt_splice(struct buf *text, const struct jvalue *body, const struct salt *salt);

static inline struct str salt_text(const struct salt *salt)
{
    return (struct str){salt->hex, sizeof salt->hex};
}
