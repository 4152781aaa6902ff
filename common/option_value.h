/* Turns an option's text into its value. */
#pragma once

#include "common/options.h"

/* Stores `text`, which must outlive the value, or adds it to a list. */
int option_value_set(const struct option_spec *spec, const char *text, struct error *error);

int option_list_add(struct option_list *list, const char *item, struct error *error);
