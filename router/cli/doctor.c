/* warmpath doctor: prints what is wrong with a router's fleet, and the fix. */
#include <stdio.h>
#include <stdlib.h>

#include "router/cli/admin_page.h"
#include "router/cli/findings.h"
#include "router/cli/verbs.h"

static void print_finding(struct finding *finding)
{
    printf("%s: %s\n", finding->is_problem ? "Problem" : "Note", buf_cstr(&finding->what));
    if (finding->worker_count > FINDING_WORKERS_SHOWN)
        buf_printf(&finding->where, " and %zu more", finding->worker_count - FINDING_WORKERS_SHOWN);
    if (finding->worker_count)
        printf("  On:  %s\n", buf_cstr(&finding->where));
    if (finding->fix)
        printf("  Fix: %s\n", finding->fix);
    puts("");
}

/* Returns whether the fleet is free of problems. */
static bool examine(const struct jvalue *page)
{
    struct findings findings = {};
    size_t problems = 0;
    findings_gather(&findings, page);
    for (int wants_problems = 1; wants_problems >= 0; wants_problems--) {
        for (size_t i = 0; i < findings.count; i++) {
            if (findings.items[i].is_problem == wants_problems) {
                print_finding(&findings.items[i]);
                problems += (size_t)wants_problems;
            }
        }
    }
    findings_free(&findings);

    bool has_served = false;
    JVALUE_EACH (worker, jvalue_get(page, "workers"))
        has_served |= jvalue_number(jvalue_get(worker, "requests"), 0) > 0;
    if (problems)
        printf("%zu problem%s%s.\n", problems, problems > 1 ? "s" : "",
               findings.overflowed ? ", and more that are not shown" : "");
    else
        printf("No problems.%s\n",
               has_served ? "" : " Some show only in replies, so ask again after a few calls.");
    return !problems;
}

int verb_doctor(int argc, char **argv)
{
    struct admin_page page = {};
    const struct option_spec specs[] = {ADMIN_PAGE_OPTIONS(page)};
    struct options options = {
        .usage = "warmpath doctor [options]",
        .summary =
            "Says what is wrong with a router's fleet, and how to fix it. It reads what the\n"
            "router has seen, and sends nothing to the engines. Exits with 1 on a problem.",
        .examples = "  warmpath doctor\n"
                    "  warmpath doctor --admin router:9090 --admin-token-file token",
        .specs = specs,
        .shares_variables = true,
        .count = COUNT(specs),
    };
    options_parse_or_exit(&options, argc, argv);

    struct error error;
    int failed = admin_page_get(&page, "/workers", &error);
    if (failed)
        fprintf(stderr, "warmpath doctor: %s\n", error.message);
    bool is_well = !failed && examine(page.root);
    admin_page_free(&page);
    options_free(&options);
    return is_well ? EXIT_SUCCESS : EXIT_FAILURE;
}
