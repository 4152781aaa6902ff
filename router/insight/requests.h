/* Recent requests as the admin port shows them. For the control thread. */
#pragma once

#include "common/jwrite.h"
#include "router/insight/insight.h"

/* The newest request with that id, or null. */
json_t *requests_find(struct insight *insight, struct str id, int64_t now_us);

/* The newest few with that verdict, or with any if it is VERDICT_COUNT. */
json_t *requests_list(struct insight *insight, enum cache_verdict verdict, int64_t now_us);

/* The places in prompts whose changes lost most tokens since `since_us`, the dearest first. */
json_t *requests_places(struct insight *insight, int64_t since_us);

/* null for NaN. */
json_t *real_or_null(double value);
