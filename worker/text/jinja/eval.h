/* Walks a parsed template. */
#pragma once

#include "worker/text/jinja/syntax.h"

void eval_template(struct run *run, const struct node *body, const struct collection *variables);
