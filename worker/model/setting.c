#include "worker/model/setting.h"

#include <math.h>

int setting_size(const struct jvalue *object, const char *key, uint32_t max, uint32_t *value,
                 struct error *error)
{
    const struct jvalue *member = jvalue_get(object, key);
    int64_t number = *value;
    if (!member && !number)
        return error_set(error, "%s is missing", key);
    if ((member && !jvalue_int(member, &number)) || number < 1 || number > max)
        return error_set(error, "%s must be a whole number from 1 to %u", key, max);
    *value = (uint32_t)number;
    return 0;
}

int setting_real(const struct jvalue *object, const char *key, double *value, struct error *error)
{
    const struct jvalue *member = jvalue_get(object, key);
    if (!member)
        return isnan(*value) ? error_set(error, "%s is missing", key) : 0;
    double number = jvalue_number(member, NAN);
    if (!isfinite(number) || number < 0)
        return error_set(error, "%s must be a number, and not negative", key);
    *value = number;
    return 0;
}

int setting_flag(const struct jvalue *object, const char *key, bool *value, struct error *error)
{
    const struct jvalue *member = jvalue_get(object, key);
    if (!member)
        return 0;
    if (member->type != JVALUE_TRUE && member->type != JVALUE_FALSE)
        return error_set(error, "%s must be true or false", key);
    *value = member->type == JVALUE_TRUE;
    return 0;
}

int setting_text(const struct jvalue *object, const char *key, struct str *value,
                 struct error *error)
{
    const struct jvalue *member = jvalue_get(object, key);
    if (!member)
        return 0;
    if (member->type != JVALUE_STRING)
        return error_set(error, "%s must be a string", key);
    *value = member->text;
    return 0;
}
