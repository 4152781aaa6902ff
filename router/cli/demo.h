/* Plays two short conversations through a router, and prints where each turn went. */
#pragma once

#include "common/error.h"

int demo_play(const char *chat_url, const char *model, struct error *error);
