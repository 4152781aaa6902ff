/* Leaves Claude Code's billing line out of system messages: it changes with every call, and would
 * spoil each hit after it. The router's key leaves it out too. */
#pragma once

#include "common/jread.h"

/* Returns `messages`, or if they have such a line a copy without it, which lives in `room` and
 * borrows their text. Null when out of memory. */
const struct jvalue *billing_line_drop(const struct jvalue *messages, struct buf *room);
