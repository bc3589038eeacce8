#include "measure/replay/replay.h"

#include "base/clock.h"
#include "base/memory.h"
#include "measure/gpus.h"
#include "measure/replay/figures.h"
#include "measure/replay/models.h"
#include "measure/replay/mooncake.h"
#include "measure/replay/probe.h"
#include "measure/replay/search.h"
#include "measure/replay/trace.h"

#include <math.h>
#include <stdlib.h>

/* A run's requests, unless the options say. */
#define REQUESTS_PER_STREAM 4
#define REQUESTS_MIN 16
#define RATE_RUN_S 30

#define SEARCH_RATE_SHARE_MIN (1.0 / 16) /* of the rate that it starts from */

/* A trace's longest request may be too long for the model, which is for the run to show. */
#define TRACE_PROBE_INPUT_TOKENS 256
#define TRACE_PROBE_OUTPUT_TOKENS 16

typedef struct session {
    replay_options *options; /* a copy, with the model, and the rate of the run in hand */
    buffer model;
    replay_server server;
    replay_dialect dialect;
    replay_trace trace; /* or requests that are all alike, and due at once */
    unsigned capacity;
    bool overloads; /* a search has met the SLO, so a run in which all fail is only too much load */
    replay_load load; /* what the runs share */
} session;

static size_t requests_in_run(const session *s, unsigned concurrency)
{
    if (s->options->trace) {
        return BUFFER_COUNT(s->trace.requests, replay_request);
    }
    double rate = s->options->request_rate;
    size_t usual =
        rate > 0 ? (size_t)ceil(rate * RATE_RUN_S) : (size_t)REQUESTS_PER_STREAM * concurrency;
    return s->options->requests ? s->options->requests
                                : clamp(usual, REQUESTS_MIN, REPLAY_REQUESTS_MAX);
}

/* Makes requests that are all alike. At a rate, the gaps between them are exponential, as in a
 * Poisson process. They are the same in every run, and scaled so that their mean is exact. */
static tw_status make_requests(session *s, size_t count, tw_error *error)
{
    const replay_options *o = s->options;
    buffer_clear(&s->trace.requests);
    replay_request *requests = buffer_extend(&s->trace.requests, count * sizeof *requests);
    if (!requests) {
        return fail_memory(error);
    }
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum -= i > 0 ? log(ldexp((double)(mix64(i) >> 11) + 0.5, -53)) : 0;
        requests[i] = (replay_request){llround(sum * NS_PER_S), o->input_tokens, o->output_tokens,
                                       0, o->shared_prefix > 0};
    }
    double scale = o->request_rate > 0 && sum > 0 ? (double)(count - 1) / o->request_rate / sum : 0;
    for (size_t i = 0; i < count; i++) {
        requests[i].arrival_ns = llround((double)requests[i].arrival_ns * scale);
    }
    s->load.requests = requests;
    return TW_OK;
}

static tw_status plan(session *s, tw_error *error)
{
    const replay_options *o = s->options;
    unsigned widest = 0;
    for (size_t i = 0; i < o->run_count; i++) {
        widest = MAX(widest, o->concurrencies[i]);
    }
    s->capacity = MIN(load_capacity(), REPLAY_CONCURRENCY_MAX);
    if (widest > s->capacity) {
        return fail(error, TW_INVALID,
                    "the limit on open files allows a concurrency of %u, not %u; see `ulimit -Hn`",
                    s->capacity, widest);
    }
    if (o->trace) {
        TRY(trace_read(o, &s->trace, error));
        s->load.blocks = s->trace.blocks.size > 0 ? BUFFER_ITEMS(s->trace.blocks, uint64_t) : NULL;
        s->load.block_tokens = MOONCAKE_BLOCK_TOKENS;
        return TW_OK;
    }
    if ((uint64_t)widest * o->input_tokens * WORD_BYTES > memory_limit_bytes() / 2) {
        return fail(error, TW_INVALID, "%u prompts of %u tokens would fill over half of the memory",
                    widest, o->input_tokens);
    }
    static const uint64_t only_block;
    s->load.blocks = o->shared_prefix ? &only_block : NULL;
    s->load.block_tokens = o->shared_prefix;
    return make_requests(s, 1, error);
}

static tw_status warm_up(session *s, tw_error *error)
{
    const replay_options *o = s->options;
    if (o->api && s->server.api && o->api != s->server.api) {
        return fail(error, TW_INVALID, "the URL is that of the %s API, but --api is %s",
                    api_names[s->server.api], api_names[o->api]);
    }
    if (!o->model) {
        TRY(models_find(&s->load, &s->model, error));
        s->options->model = buffer_text(&s->model);
    }
    s->dialect = (replay_dialect){o->model, o->api ? o->api : s->server.api};
    s->load.requests = BUFFER_ITEMS(s->trace.requests, replay_request);
    replay_request typical = s->load.requests[0];
    if (o->trace) {
        typical.input_tokens = MIN(typical.input_tokens, TRACE_PROBE_INPUT_TOKENS);
        typical.output_tokens = MIN(typical.output_tokens, TRACE_PROBE_OUTPUT_TOKENS);
    }
    return probe_server(&s->load, typical, &s->dialect, error);
}

static void add_gpus(const session *s, json_t *record)
{
    const replay_options *o = s->options;
    if (s->server.local && !o->gpus_given) {
        gpus_add_all(record);
        return;
    }
    for (size_t i = 0; i < o->gpu_count; i++) {
        json_array_append_new(json_object_get(record, "gpus"),
                              json_pack("{so so sn sn sn sn}", "model", record_text(o->gpu_model),
                                        "uuid", record_text(o->gpu_uuids[i]), "form_factor", "mig",
                                        "memory_bytes", "pci_bus"));
    }
    if (!s->server.local && !o->origin->allocation) {
        /* The default is this machine's boot id, which says nothing of the server. */
        json_object_set_new(record, "allocation", json_null());
    }
    if (!o->gpus_given) {
        record_note(record, NULL,
                    "The server is on another machine, so its GPUs are unknown; --gpu-model and "
                    "--gpu-uuid name them.");
    }
}

static json_t *integer_or_null(size_t value)
{
    return value > 0 ? json_integer((json_int_t)value) : json_null();
}

static void add_settings(const session *s, unsigned concurrency, json_t *record)
{
    const replay_options *o = s->options;
    json_t *slo = json_object();
    for (replay_latency which = 0; which < LATENCY_COUNT; which++) {
        if (o->slo_ms[which] > 0) {
            json_object_set_new(slo, latency_names[which], json_real(o->slo_ms[which]));
        }
    }
    json_object_set_new(record, "settings",
                        json_pack("{so ss so so sn so so so}", "model", record_text(o->model),
                                  "api", api_names[s->dialect.api], "input_tokens",
                                  integer_or_null(o->input_tokens), "output_tokens",
                                  integer_or_null(o->output_tokens), "trace", "concurrency",
                                  integer_or_null(concurrency), "requests",
                                  integer_or_null(requests_in_run(s, concurrency)), "slo", slo));
    if (o->trace) {
        trace_describe(o, &s->trace, record);
    }
    if (o->request_rate > 0) {
        record_put(record, "settings", "request_rate", json_real(o->request_rate));
    }
    if (o->shared_prefix > 0) {
        record_put(record, "settings", "shared_prefix", json_integer(o->shared_prefix));
    }
    record_put(record, "details", "server", record_text(s->server.name));
    for (replay_field f = 0; f < FIELD_COUNT; f++) {
        if (s->dialect.refused[f]) {
            record_note(record, NULL, "Requests went without %s, as the server refused them.",
                        field_names[f]);
        }
    }
}

/* Whether the runs after this one are worth trying. */
static tw_status check_run(const session *s, const replay_result *result, tw_error *error)
{
    TRY(task_check(s->load.task, error));
    if (result->overdue || result->hung) {
        return fail(error, TW_TIMEOUT, "%s; the results so far stand",
                    result->overdue ? "the deadline has passed" : "the server has hung");
    }
    for (size_t i = 0; i < result->count; i++) {
        if (result->samples[i].outcome == OUTCOME_COMPLETED || s->overloads) {
            return TW_OK;
        }
    }
    return fail(error, TW_IO, "%s: every request failed: %s", s->server.name,
                result_first_cause(result));
}

static tw_status run_once(session *s, unsigned concurrency, json_t *records, tw_error *error)
{
    if (!s->options->trace) {
        TRY(make_requests(s, requests_in_run(s, concurrency), error));
    }
    json_t *record = record_new("replay", s->options->origin);
    if (!record) {
        return fail_memory(error);
    }
    add_gpus(s, record);
    add_settings(s, concurrency, record);
    replay_load load = s->load;
    load.count = requests_in_run(s, concurrency);
    load.concurrency = concurrency ? concurrency : s->capacity;
    load.id = json_string_value(json_object_get(record, "id"));
    replay_result result;
    tw_status status = load_run(&load, &result, error);
    if (status == TW_OK && result.count > 0) {
        status = figures_add(record, s->options, &load, &result, error);
        json_array_append(records, record);
    }
    status = status == TW_OK ? check_run(s, &result, error) : status;
    result_free(&result);
    json_decref(record);
    return status;
}

static tw_status find_max(session *s, json_t *records, tw_error *error)
{
    replay_options *o = s->options;
    bool by_rate = o->request_rate > 0;
    double fitting = (double)memory_limit_bytes() / 2 / o->input_tokens / WORD_BYTES;
    load_search search = {
        !by_rate, by_rate ? o->request_rate * SEARCH_RATE_SHARE_MIN : 1,
        by_rate ? REPLAY_RATE_MAX
                : fmin(floor(fitting), o->requests ? MIN(o->requests, s->capacity) : s->capacity)};
    json_t *highest = NULL;
    for (double load = by_rate ? o->request_rate : o->concurrencies[0];
         load > 0 && json_array_size(records) < REPLAY_RUNS_MAX;) {
        o->request_rate = by_rate ? load : 0;
        TRY(run_once(s, by_rate ? o->concurrencies[0] : (unsigned)load, records, error));
        json_t *record = json_array_get(records, json_array_size(records) - 1);
        bool meets = json_is_true(record_get(record, "details", "meets_slo"));
        highest = meets ? record : highest;
        s->overloads |= meets;
        load = search_next(&search, load, meets);
    }
    if (highest) {
        record_put(highest, "details", "highest_load", json_true());
    }
    if (highest && search.missed == 0) {
        record_note(highest, NULL,
                    "No load missed the SLO, so the server may take more. Try more --requests.");
    }
    return TW_OK;
}

static void announce_trace(const session *s)
{
    size_t count = requests_in_run(s, 0);
    double seconds = (double)s->load.requests[count - 1].arrival_ns / NS_PER_S;
    tw_error note;
    error_set(&note, TW_OK, "replaying %zu requests over %.1f s; Ctrl-C gives the results so far",
              count, seconds);
    task_note(s->load.task, &note);
}

static tw_status run_all(session *s, json_t *records, tw_error *error)
{
    const replay_options *o = s->options;
    TRY(server_locate(o->url, &s->server, error));
    TRY(plan(s, error));
    TRY(warm_up(s, error));
    s->load.task->objects = 0;
    if (o->trace) {
        announce_trace(s);
    }
    if (o->find_max) {
        TRY(find_max(s, records, error));
    }
    for (size_t i = 0; !o->find_max && i < o->run_count; i++) {
        TRY(run_once(s, o->concurrencies[i], records, error));
    }
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *metrics = json_object_get(json_array_get(records, i), "metrics");
        if (json_object_get(metrics, "requests_per_s") &&
            !json_object_get(metrics, "output_tokens_per_s")) {
            return fail(error, TW_IO,
                        "%s: tokens per second are unknown, as the server does not report usage",
                        s->server.name);
        }
    }
    return TW_OK;
}

tw_status replay_measure(const replay_options *options, task *t, json_t *records, tw_error *error)
{
    replay_options own = *options;
    session s = {&own};
    s.load = (replay_load){
        &s.server, &s.dialect, .timeout_ns = (int64_t)(options->timeout_s * NS_PER_S),
        .deadline_ns = options->deadline_s > 0
                           ? monotonic_ns() + (int64_t)(options->deadline_s * NS_PER_S)
                           : INT64_MAX,
        .task = t};
    tw_status status = run_all(&s, records, error);
    server_forget(&s.server);
    buffer_free(&s.trace.requests);
    buffer_free(&s.trace.blocks);
    buffer_free(&s.model);
    return status;
}
