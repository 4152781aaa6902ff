/* Any log is read or refused, and what is lost or cached is never more than its prompts. */
#include <assert.h>

#include "router/cli/explain_log.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;
    struct explain_log *log = explain_log_new(0);
    log->file = "log";
    body_log_parse((struct str){(const char *)data, size}, explain_log_add, log, &error);
    assert(log->cached + log->lost <= log->prompt);
    explain_log_free(log);
    return 0;
}
