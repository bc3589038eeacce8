#include "measure/replay/probe.h"

#include "base/clock.h"

#include <math.h>

#define ATTEMPTS 3
#define CONNECT_TIMEOUT_MS 5000
#define PAUSE_NS (100 * NS_PER_MS)
#define SHORT_WORDS 4
#define SHORT_OUTPUT_TOKENS 16
#define TOKENS_PER_WORD_MIN 0.25
#define TOKENS_PER_WORD_MAX 16

typedef struct probe {
    double words;
    replay_sample sample;
    tw_error cause;
} probe;

static bool is_refusal(int http_status)
{
    return http_status >= 300 && http_status < 500 && http_status != 408 && http_status != 429;
}

static tw_status send_once(replay_load load, replay_request request, probe *p, tw_error *error)
{
    char id[48];
    snprintf(id, sizeof id, "probe-%llx", (unsigned long long)clock_ns(CLOCK_REALTIME));
    load.requests = &request;
    load.count = load.concurrency = 1;
    load.id = id;
    load.connect_timeout_ms = CONNECT_TIMEOUT_MS;
    replay_result result;
    tw_status status = load_run(&load, &result, error);
    if (status == TW_OK && result.overdue) {
        status = fail(error, TW_TIMEOUT, "%s: the deadline passed before the first run",
                      load.server->name);
    } else if (status == TW_OK) {
        p->words = (double)prompt_words(load.dialect, request.input_tokens);
        p->sample = result.samples[0];
        error_set(&p->cause, TW_IO, "%s", result_first_cause(&result));
    }
    result_free(&result);
    return status == TW_OK ? task_check(load.task, error) : status;
}

/* Tries again after a failure that may pass. */
static tw_status send_probe(const replay_load *load, replay_request request, probe *p,
                            tw_error *error)
{
    for (int attempt = 1;; attempt++) {
        TRY(send_once(*load, request, p, error));
        if (p->sample.outcome != OUTCOME_FAILED || is_refusal(p->sample.http_status) ||
            attempt == ATTEMPTS) {
            return TW_OK;
        }
        sleep_ns(PAUSE_NS);
    }
}

static tw_status check(const replay_load *load, const probe *p, tw_error *error)
{
    const replay_sample *s = &p->sample;
    if (s->outcome == OUTCOME_TIMED_OUT || s->http_status == 0 || is_refusal(s->http_status)) {
        return fail(error, TW_IO, "%s: %s%s", load->server->name, p->cause.message,
                    s->http_status == 404 ? "; check the URL and --model" : "");
    }
    return TW_OK;
}

/* Gives up the field that a failure names, even one inside a stream; or, if the request was called
 * bad for no such reason, the least needed one. */
static bool drop_field(replay_dialect *dialect, const char *refusal, bool bad_request)
{
    for (int named = 1; named >= !bad_request; named--) {
        for (replay_field f = 0; f < FIELD_COUNT; f++) {
            const char *name = f == FIELD_MAX_TOKENS ? "max_completion_tokens" : field_names[f];
            if (!dialect->refused[f] &&
                (named ? strstr(refusal, name) != NULL : f != FIELD_MAX_TOKENS)) {
                return dialect->refused[f] = true;
            }
        }
    }
    return false;
}

static tw_status find_dialect(const replay_load *load, replay_request request,
                              replay_dialect *dialect, probe *p, tw_error *error)
{
    bool may_chat = dialect->api == API_ANY;
    dialect->api = may_chat ? API_COMPLETIONS : dialect->api;
    for (;;) {
        TRY(send_probe(load, request, p, error));
        int status = p->sample.http_status;
        if (drop_field(dialect, p->cause.message, status == 400 || status == 422)) {
            continue;
        }
        if (!may_chat || !(status == 400 || status == 404 || status == 405 || status == 501)) {
            return check(load, p, error);
        }
        may_chat = false;
        dialect->api = API_CHAT;
        memset(dialect->refused, 0, sizeof dialect->refused);
    }
}

static bool has_count(const probe *p)
{
    return p->sample.outcome == OUTCOME_COMPLETED && p->sample.tokens.input > 0;
}

/* The line through two probes, unless no tokenizer could count so. */
static void fit(replay_dialect *dialect, const probe *small, const probe *large)
{
    if (!has_count(small) || !has_count(large) || large->words <= small->words) {
        return;
    }
    double slope = (double)(large->sample.tokens.input - small->sample.tokens.input) /
                   (large->words - small->words);
    if (slope >= TOKENS_PER_WORD_MIN && slope <= TOKENS_PER_WORD_MAX) {
        dialect->tokens_per_word = slope;
        dialect->fixed_tokens = (double)small->sample.tokens.input - slope * small->words;
    }
}

tw_status probe_server(const replay_load *load, replay_request typical, replay_dialect *dialect,
                       tw_error *error)
{
    probe small = {0};
    probe large = {0};
    replay_request brief = {0, SHORT_WORDS, MIN(typical.output_tokens, SHORT_OUTPUT_TOKENS)};
    dialect->fixed_tokens = 0;
    dialect->tokens_per_word = 1;
    TRY(find_dialect(load, brief, dialect, &small, error));
    if (has_count(&small)) {
        /* As if all its tokens were the words', so as not to overflow the model's context. */
        double safe = typical.input_tokens * small.words / (double)small.sample.tokens.input;
        brief.input_tokens = (uint32_t)fmax(fmin(safe, typical.input_tokens), 2 * SHORT_WORDS);
        TRY(send_probe(load, brief, &large, error));
        TRY(check(load, &large, error));
        fit(dialect, &small, &large);
    }
    TRY(send_probe(load, typical, &large, error));
    fit(dialect, &small, &large);
    return check(load, &large, error);
}
