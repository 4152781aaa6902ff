/* The part of JSON Schema that strict tools use: types, enum and const, properties, items, anyOf,
 * allOf, references to the root and its definitions, and bounds on numbers and lengths. */
#pragma once

#include "common/jread.h"

/* A member of `schema`, at any depth, that schema_accepts() would not enforce; or nullptr. */
const struct jvalue *schema_find_unchecked(const struct jvalue *schema);

/* Also false for a malformed schema, and when deciding takes over a million steps. */
bool schema_accepts(const struct jvalue *schema, const struct jvalue *value);
