/* Tools marked `strict`. The worker cannot steer a model towards a schema, so it checks each call
 * afterwards: a client gets arguments that fit, or an error. */
#pragma once

#include "common/jread.h"
#include "worker/serve/request.h"

/* Copies `tools` into the request if any is strict. Refuses a schema that cannot be checked. */
int strict_keep(struct request *request, const struct jvalue *tools, struct refusal *refusal);

/* Refuses a call to a strict tool whose `arguments`, a JSON object, do not fit its schema. */
int strict_check_call(const struct request *request, struct str name, struct str arguments,
                      struct refusal *refusal);
