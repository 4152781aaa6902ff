/* Typed members of config.json. Each leaves `value`, the default, alone when the member is absent
 * or null, and fails by name when it has another type or is out of range. */
#pragma once

#include "common/jread.h"

/* In [1, max]. With a default of 0 the member is required. */
int setting_size(const struct jvalue *object, const char *key, uint32_t max, uint32_t *value,
                 struct error *error);

/* Finite and not negative. With a default of NAN the member is required. */
int setting_real(const struct jvalue *object, const char *key, double *value, struct error *error);

int setting_flag(const struct jvalue *object, const char *key, bool *value, struct error *error);

int setting_text(const struct jvalue *object, const char *key, struct str *value,
                 struct error *error);
