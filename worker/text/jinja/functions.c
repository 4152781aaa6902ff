/* Global functions: two of Jinja's, and the two that `transformers` adds. */
#include <time.h>

#include "worker/text/jinja/builtins.h"
#include "worker/text/jinja/print.h"

/* As in Jinja's sandbox. */
enum { RANGE_MAX = 100000 };

static struct value make_namespace(const struct call *call)
{
    struct value result = value_collection(call->run, VALUE_NAMESPACE);
    for (size_t i = 0; i < call->given->count; i++) {
        if (!call->given->keys[i].len)
            run_fail(call->run, "`namespace` supports only named arguments");
        collection_set(call->run, result.items, call->given->keys[i], call->given->values[i]);
    }
    return result;
}

static struct value range(const struct call *call)
{
    size_t count = call->given->count;
    __int128 at = count > 1 ? value_need_int(call->run, call->args[0], "count from") : 0;
    int64_t stop = value_need_int(call->run, call->args[count > 1], "count to");
    int64_t step = count > 2 ? value_need_int(call->run, call->args[2], "count by") : 1;
    if (!step || (stop - at) / step > RANGE_MAX)
        run_fail(call->run, "a range has a step of zero or over %d elements", RANGE_MAX);
    struct value list = value_collection(call->run, VALUE_LIST);
    for (; step > 0 ? at < stop : at > stop; at += step)
        collection_push(call->run, list.items, value_int((int64_t)at));
    return list;
}

static struct value raise_exception(const struct call *call)
{
    struct str message = print_to_string(call->run, call->args[0]).text;
    call->run->line = 0;
    run_fail(call->run, "the chat template refused the request: %.*s", STR_FMT(message));
}

static struct value strftime_now(const struct call *call)
{
    char format[128] = {}, text[512];
    struct str given = value_need_string(call->run, call->args[0], "format a time with");
    if (given.len >= sizeof format)
        run_fail(call->run, "a time format is over %zu bytes", sizeof format - 1);
    memcpy(format, given.data, given.len);
    time_t now = time(nullptr);
    struct tm local;
    size_t len = strftime(text, sizeof text, format, localtime_r(&now, &local));
    return value_string(run_copy(call->run, (struct str){text, len}));
}

const struct builtin jinja_functions[] = {
    {"namespace", make_namespace, .variadic = true},
    {"raise_exception", raise_exception, .parameters = {"message"}},
    {"range", range, .parameters = {"start", "stop", "step"}},
    {"strftime_now", strftime_now, .parameters = {"format"}},
    {},
};
