#include "worker/text/jinja/template.h"

#include <stdlib.h>

#include "worker/text/jinja/eval.h"
#include "worker/text/jinja/parser.h"

static const struct run_limits parse_limits = {
    .steps = 20000000,
    .memory_bytes = 256 * MIB,
    .output_bytes = 2 * MIB,
};

struct jinja_template {
    struct run parse; /* its arena holds the nodes */
    const struct node *body;
};

struct parse_job {
    struct str source;
    const struct node *body;
};

static void parse(struct run *run, void *context)
{
    struct parse_job *job = context;
    if (job->source.len > TEMPLATE_BYTES_MAX)
        run_fail(run, "the chat template is over the limit of %d bytes", TEMPLATE_BYTES_MAX);
    job->body = parse_template(run, lexer_run(run, job->source));
}

struct jinja_template *template_parse(struct str source, struct error *error)
{
    struct jinja_template *template = malloc(sizeof *template);
    if (!template) {
        error_set(error, "out of memory");
        return nullptr;
    }
    struct buf scratch = {};
    struct parse_job job = {.source = source};
    template->parse = (struct run){.limits = parse_limits, .out = &scratch, .error = error};
    int result = run_protected(&template->parse, parse, &job);
    buf_free(&scratch);
    template->body = job.body;
    if (!result)
        return template;
    template_free(template);
    return nullptr;
}

void template_free(struct jinja_template *template)
{
    if (template)
        run_free(&template->parse);
    free(template);
}

void template_render(const struct jinja_template *template, struct run *run,
                     const struct collection *variables)
{
    eval_template(run, template->body, variables);
}
