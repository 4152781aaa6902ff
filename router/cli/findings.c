#include "router/cli/findings.h"

#include "router/cli/admin_page.h"

enum {
    /* Fewer than these say too little. */
    TELLING_REQUESTS = 20,
    TELLING_PREDICTED_TOKENS = 4096,
    TELLING_FIRST_HIT_TOKENS = 256,
    UNDELIVERED_DIVISOR = 4,
};

enum severity { NOTE, PROBLEM };

/* One piece of advice, for each kind of engine. `other` stands in for any that is missing. */
struct advice {
    const char *vllm, *sglang, *llama_cpp, *other;
};

struct exam {
    struct findings *findings;
    const struct jvalue *page, *worker, *engine; /* the last two are null for the router itself */
    struct buf what;                             /* the finding that is being written */
};

static struct str text_of(const struct jvalue *object, const char *name)
{
    return jvalue_text(jvalue_get(object, name));
}

static double figure(const struct jvalue *object, const char *name)
{
    return jvalue_number(jvalue_get(object, name), 0);
}

static bool is_false(const struct jvalue *object, const char *name)
{
    return jvalue_is(jvalue_get(object, name), JVALUE_FALSE);
}

static const char *advise(const struct exam *exam, struct advice advice)
{
    struct str name = text_of(exam->engine, "name");
    const char *own = str_is(name, "vLLM")        ? advice.vllm
                      : str_is(name, "SGLang")    ? advice.sglang
                      : str_is(name, "llama.cpp") ? advice.llama_cpp
                                                  : nullptr;
    return own ? own : advice.other;
}

static void say(struct exam *exam, const char *text, const struct jvalue *quoted)
{
    buf_put(&exam->what, str_from(text));
    admin_page_put_text(&exam->what, quoted);
}

/* Ends what is being said with `text`, and files it. */
static void report(struct exam *exam, enum severity severity, const char *text, const char *fix)
{
    struct findings *findings = exam->findings;
    struct finding *finding = findings->items, *end = finding + findings->count;
    say(exam, text, nullptr);
    while (finding < end &&
           !(finding->fix == fix && str_equal(buf_str(&finding->what), buf_str(&exam->what))))
        finding++;
    if (finding == findings->items + FINDINGS_MAX) {
        findings->overflowed = true;
    } else {
        if (finding == end) {
            *finding = (struct finding){.is_problem = severity == PROBLEM, .fix = fix};
            buf_put(&finding->what, buf_str(&exam->what));
            findings->count++;
        }
        if (exam->worker && finding->worker_count++ < FINDING_WORKERS_SHOWN) {
            buf_put(&finding->where, finding->where.len ? STR(", ") : STR(""));
            admin_page_put_text(&finding->where, jvalue_get(exam->worker, "url"));
        }
    }
    buf_clear(&exam->what);
}

/* ---- The router ---- */

static void examine_router(struct exam *exam)
{
    if (str_is(text_of(exam->page, "redis"), "down"))
        report(exam, PROBLEM, "Redis is down, so routers do not share what they know",
               "Check that Redis runs at --redis and takes the password. The router's log has the "
               "cause, and it reconnects by itself.");

    JVALUE_EACH (source, jvalue_get(jvalue_get(exam->page, "discovery"), "sources")) {
        const struct jvalue *problem = jvalue_get(source, "problem");
        if (!problem && !is_false(source, "up"))
            continue;
        say(exam, "Discovery of ", jvalue_get(source, "source"));
        if (is_false(source, "up"))
            buf_printf(&exam->what, " has had no good answer for %.0f s",
                       figure(source, "age_seconds"));
        say(exam, problem ? ": " : "", problem);
        report(exam, PROBLEM, "",
               is_false(source, "up") ? "Mend that cause, or the router's way to the API server or "
                                        "to DNS. Until then it keeps the workers that it has."
                                      : nullptr);
    }

    if (!jvalue_first(jvalue_get(exam->page, "workers")))
        report(
            exam, PROBLEM, "There are no workers",
            "Unless the fleet is scaled to zero, check that the Service or name which the router "
            "follows has ready endpoints.");
}

/* ---- One engine ---- */

/* Returns whether it is there to be examined further. */
static bool examine_health(struct exam *exam)
{
    struct str state = text_of(exam->worker, "state");
    if (jvalue_is(jvalue_get(exam->engine, "refuses_key"), JVALUE_TRUE)) {
        report(exam, PROBLEM, "The engine refuses the router's key",
               "Put the engine's --api-key in the file of the router's --worker-key-file, and "
               "reload or restart the router.");
        return false;
    }
    if (str_is(state, "down")) {
        const struct jvalue *problem = jvalue_get(exam->worker, "problem");
        say(exam, problem ? "The engine is down: " : "The engine is down", problem);
        report(exam, PROBLEM, "",
               "Check that it has finished loading, listens on this address, and can be reached "
               "from the router. It rejoins by itself.");
    } else if (str_is(state, "ejected")) {
        report(exam, PROBLEM, "The engine passes its checks but fails calls, so it is ejected",
               "Read its log, and restart it if it is stuck. It is tried again after --ejection.");
    } else if (str_is(state, "unready")) {
        report(exam, NOTE, "The pod is not ready, so it gets no calls",
               "If that lasts, read its events with kubectl describe pod.");
    }
    return str_is(state, "up") || str_is(state, "ejected");
}

/* Over the engine's ranks, which follow its first. */
static double total(const struct exam *exam, const char *name)
{
    const struct jvalue *workers = jvalue_get(exam->page, "workers"), *rank = exam->worker;
    double sum = 0;
    do
        sum += figure(rank, name);
    while ((rank = jvalue_next(workers, rank)) && figure(rank, "rank") > 0);
    return sum;
}

static void examine_cache(struct exam *exam)
{
    double predicted = total(exam, "predicted_cached_tokens");
    double cached = total(exam, "cached_tokens");
    /* The router soon stops expecting hits of a llama.cpp that has never given one. */
    bool never_hits = str_is(text_of(exam->engine, "name"), "llama.cpp") && !cached;
    double telling = never_hits ? TELLING_FIRST_HIT_TOKENS : TELLING_PREDICTED_TOKENS;
    if (is_false(exam->engine, "prefix_caching"))
        report(exam, PROBLEM, "Prefix caching is off, so every prompt is computed in full",
               advise(exam, (struct advice){.sglang = "Start SGLang without --disable-radix-cache.",
                                            .other = "Start vLLM with --enable-prefix-caching."}));
    else if (predicted >= telling && cached < predicted / UNDELIVERED_DIVISOR)
        report(
            exam, PROBLEM, "The engine delivers under a quarter of the expected hits",
            advise(exam, (struct advice){
                             .llama_cpp = "Start llama.cpp without --no-cache-prompt, and with "
                                          "more --cache-ram or --parallel slots.",
                             .other = "Check that its prefix caching is on, that its chat template "
                                      "does not rewrite earlier turns, and that the address is "
                                      "one engine and not a balancer."}));

    if (is_false(exam->engine, "reports_cached_tokens"))
        report(
            exam, PROBLEM,
            "Replies give no cached tokens, so the hit rate is unknown and the index uncorrected",
            advise(exam,
                   (struct advice){"Start vLLM with --enable-prompt-tokens-details.",
                                   "Start SGLang with --enable-cache-report.", "Upgrade llama.cpp.",
                                   "Have it send usage.prompt_tokens_details.cached_tokens."}));
    else if (total(exam, "requests") >= TELLING_REQUESTS && !total(exam, "prompt_tokens"))
        report(exam, NOTE, "No reply has given cached tokens yet, so the hit rate is unknown",
               "If the clients stream without asking for usage, start the router with "
               "--stream-usage.");
}

static void examine_load(struct exam *exam)
{
    if (is_false(exam->engine, "queue_metrics"))
        report(exam, PROBLEM, "There is no queue in /metrics, so the router has to guess at load",
               advise(exam, (struct advice){"Start vLLM without --disable-log-stats.",
                                            "Start SGLang with --enable-metrics.",
                                            "Start llama.cpp with --metrics.",
                                            "Let the router reach /metrics on the same port."}));
    if (figure(exam->engine, "ranks") > 1 && !jvalue_get(exam->worker, "rank"))
        report(
            exam, PROBLEM, "The router cannot choose among the engine's data-parallel ranks",
            "Upgrade to vLLM 0.11.1 or SGLang 0.5.10, or give each rank a port. One port may have "
            "256 ranks.");
}

static bool honours_salts(const struct exam *exam, const char *api)
{
    JVALUE_EACH (salted, jvalue_get(exam->engine, "salted_apis"))
        if (str_is(jvalue_text(salted), api))
            return true;
    return false;
}

static void examine_salts(struct exam *exam)
{
    struct str treatment = text_of(exam->page, "unsalted_workers");
    bool on_chat = honours_salts(exam, "chat");
    if (!treatment.len || (on_chat && honours_salts(exam, "messages")))
        return;
    say(exam,
        on_chat ? "The engine may ignore cache salts on /v1/messages"
                : "The engine may ignore cache salts",
        nullptr);
    report(exam, on_chat ? NOTE : PROBLEM,
           !str_is(treatment, "unused") ? ", so a hit can tell one tenant what another sent"
           : on_chat                    ? ", so it gets no such calls"
                                        : ", so it gets no calls",
           advise(exam, (struct advice){.vllm = "Upgrade to vLLM 0.36.0.",
                                        .sglang = "Upgrade to SGLang 1.0.1.",
                                        .other = "Use vLLM, SGLang or Warmpath's worker, or give "
                                                 "each tenant a fleet of its own."}));
}

/* ---- Models ---- */

static const struct jvalue *model_of(const struct jvalue *worker)
{
    return jvalue_first(jvalue_get(worker, "models"));
}

static bool serves(const struct jvalue *worker, const struct jvalue *model)
{
    JVALUE_EACH (served, jvalue_get(worker, "models"))
        if (str_equal(jvalue_text(served), jvalue_text(model)))
            return true;
    return false;
}

/* Whether two names or paths end alike, as org/Model and /models/model do. */
static bool end_alike(struct str a, struct str b)
{
    struct str ends[2] = {};
    while (a.len)
        ends[0] = str_cut(&a, '/');
    while (b.len)
        ends[1] = str_cut(&b, '/');
    return ends[0].len && ends[0].len == ends[1].len &&
           !strncasecmp(ends[0].data, ends[1].data, ends[0].len);
}

static void compare_twins(struct exam *exam, const struct jvalue *first)
{
    const struct jvalue *engine = jvalue_get(first, "engine");
    struct str root = text_of(exam->engine, "model_root"),
               first_root = text_of(engine, "model_root");
    double length = figure(exam->engine, "max_model_len"),
           first_length = figure(engine, "max_model_len");
    if (length && first_length && length != first_length) {
        say(exam, "The model '", model_of(first));
        buf_printf(&exam->what, "' takes %.0f tokens here, but %.0f", length, first_length);
        say(exam, " on ", jvalue_get(first, "url"));
        report(exam, PROBLEM, "",
               "Give them one context length, or a long prompt will fail on some.");
    }
    if (root.len && first_root.len && !end_alike(root, first_root)) {
        say(exam, "The model '", model_of(first));
        say(exam, "' is ", jvalue_get(exam->engine, "model_root"));
        say(exam, " here, but ", jvalue_get(engine, "model_root"));
        say(exam, " on ", jvalue_get(first, "url"));
        report(exam, PROBLEM, "", "Load the same weights on all, or give each model its own name.");
    }
}

/* Against the first worker that has the same model, under whichever name. */
static void examine_model(struct exam *exam)
{
    const struct jvalue *model = model_of(exam->worker);
    JVALUE_EACH (other, jvalue_get(exam->page, "workers")) {
        if (other == exam->worker || !model)
            return;
        if (str_equal(jvalue_text(model), jvalue_text(model_of(other)))) {
            compare_twins(exam, other);
            return;
        }
        if (end_alike(jvalue_text(model), jvalue_text(model_of(other))) && !serves(other, model) &&
            !serves(exam->worker, model_of(other))) {
            say(exam, "The model '", model);
            say(exam, "' is named '", model_of(other));
            say(exam, "' on ", jvalue_get(other, "url"));
            report(exam, PROBLEM, ", so they do not share calls",
                   "Give them one name, with --served-model-name (llama.cpp: --alias).");
            return;
        }
    }
}

void findings_gather(struct findings *findings, const struct jvalue *page)
{
    struct exam exam = {.findings = findings, .page = page};
    examine_router(&exam);
    JVALUE_EACH (worker, jvalue_get(page, "workers")) {
        exam.worker = worker;
        exam.engine = jvalue_get(worker, "engine");
        if (figure(worker, "rank") == 0 && examine_health(&exam)) {
            examine_cache(&exam);
            examine_load(&exam);
            examine_salts(&exam);
            examine_model(&exam);
        }
    }
    buf_free(&exam.what);
}

void findings_free(struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++) {
        buf_free(&findings->items[i].what);
        buf_free(&findings->items[i].where);
    }
}
