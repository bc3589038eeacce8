#include "measure/replay/figures.h"

#include "base/clock.h"
#include "base/numbers.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Where the flags begin. */
#define LENGTH_TOLERANCE 0.05
#define CACHED_SHARE_MAX 0.5
#define LATE_MAX_MS 50
#define BUSY_SHARE_MAX 0.8
#define BUSY_MIN_NS NS_PER_S

/* Token counts of the completed requests. */
typedef struct lengths {
    int64_t asked;
    int64_t counted;
    int64_t off;     /* by how much each differs from what was asked */
    int64_t unknown; /* requests without a count */
} lengths;

typedef struct totals {
    int64_t completed;
    int64_t failed;
    int64_t timed_out;
    int64_t unpaced;
    int64_t hidden_tokens;
    int64_t good;
    int64_t good_tokens;
    int64_t cached_tokens;
    lengths input;
    lengths output;
    double seconds;
} totals;

static double ms_of(int64_t ns)
{
    return (double)ns / NS_PER_MS;
}

/* NaN where it was not measured. */
static double latency_ms(const replay_sample *s, replay_latency which)
{
    const replay_tokens *t = &s->tokens;
    if (s->outcome != OUTCOME_COMPLETED) {
        return NAN;
    }
    if (which == LATENCY_TPOT) {
        int64_t timed = t->output - t->hidden;
        if (t->paced && timed > 1) {
            return ms_of(t->last_ns - t->first_ns) / (double)(timed - 1);
        }
        /* If nearly all were hidden, only the whole answer shows their pace. */
        return t->hidden > 0 ? ms_of(t->last_ns - s->start_ns) / (double)t->output : NAN;
    }
    return ms_of((which == LATENCY_TTFT ? t->first_ns : t->last_ns) - s->start_ns);
}

static bool meets_slos(const replay_sample *s, const double *slo_ms)
{
    for (replay_latency which = 0; which < LATENCY_COUNT; which++) {
        if (slo_ms[which] > 0 && latency_ms(s, which) > slo_ms[which]) {
            return false;
        }
    }
    return true;
}

static void add_length(lengths *sum, int64_t asked, int64_t counted)
{
    if (counted == TOKENS_UNKNOWN) {
        sum->unknown++;
        return;
    }
    sum->asked += asked;
    sum->counted += counted;
    sum->off += llabs(counted - asked);
}

static totals add_up(const replay_load *load, const replay_result *result, const double *slo_ms)
{
    totals sum = {0};
    for (size_t i = 0; i < result->count; i++) {
        const replay_sample *s = &result->samples[i];
        sum.timed_out += s->outcome == OUTCOME_TIMED_OUT;
        sum.failed += s->outcome == OUTCOME_TIMED_OUT || s->outcome == OUTCOME_FAILED;
        if (s->outcome != OUTCOME_COMPLETED) {
            continue;
        }
        bool good = meets_slos(s, slo_ms);
        sum.completed++;
        sum.good += good;
        sum.good_tokens += good ? s->tokens.output : 0;
        sum.cached_tokens += MAX(s->tokens.cached, 0);
        sum.unpaced += s->tokens.output > 1 && !s->tokens.paced && s->tokens.hidden == 0;
        sum.hidden_tokens += s->tokens.hidden;
        add_length(&sum.input, load->requests[i].input_tokens, s->tokens.input);
        add_length(&sum.output, load->requests[i].output_tokens, s->tokens.output);
        sum.seconds = fmax(sum.seconds, (double)(s->tokens.last_ns - result->start_ns) / NS_PER_S);
    }
    return sum;
}

static void put_rate(json_t *record, const char *name, int64_t amount, const totals *sum)
{
    record_put(record, "metrics", name, json_real((double)amount / sum->seconds));
}

static void add_rates(json_t *record, const totals *sum, const double *slo_ms)
{
    if (sum->completed > 0) {
        bool counted = sum->output.unknown == 0;
        if (counted) {
            put_rate(record, "output_tokens_per_s", sum->output.counted, sum);
            put_rate(record, "goodput_tokens_per_s", sum->good_tokens, sum);
        }
        if (counted && sum->input.unknown == 0) {
            put_rate(record, "total_tokens_per_s", sum->input.counted + sum->output.counted, sum);
        }
        put_rate(record, "requests_per_s", sum->completed, sum);
        if (counted || slo_ms[LATENCY_TPOT] == 0) {
            put_rate(record, "goodput_requests_per_s", sum->good, sum);
        }
    }
    if (sum->completed + sum->failed > 0) {
        record_put(record, "metrics", "failure_rate",
                   json_real((double)sum->failed / (double)(sum->completed + sum->failed)));
    }
}

static json_t *count_or_null(int64_t count, bool known)
{
    return known ? json_integer(count) : json_null();
}

/* To the microsecond; null for NaN. */
static json_t *time_or_null(double ms)
{
    return isnan(ms) ? json_null() : json_real(round(ms * 1e3) / 1e3);
}

/* Records a time of each request, and leaves those that are known sorted in `times_ms`. */
static size_t add_times(json_t *record, const char *name, double *times_ms, size_t count)
{
    json_t *column = json_array();
    size_t known = 0;
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(column, time_or_null(times_ms[i]));
        times_ms[known] = times_ms[i];
        known += isnan(times_ms[i]) ? 0U : 1U;
    }
    record_put(record, "samples", name, column);
    sort_numbers(times_ms, known);
    return known;
}

static void add_latency(json_t *record, const replay_result *result, replay_latency which,
                        double *times_ms)
{
    for (size_t i = 0; i < result->count; i++) {
        times_ms[i] = latency_ms(&result->samples[i], which);
    }
    size_t known = add_times(record, latency_names[which], times_ms, result->count);
    for (size_t i = 0; known > 0 && i < PERCENT_COUNT; i++) {
        char name[32];
        snprintf(name, sizeof name, "%s_p%d", latency_names[which], latency_percents[i]);
        record_put(record, "metrics", name,
                   json_real(quantile_of(times_ms, known, latency_percents[i] / 100.0)));
    }
}

static void add_lateness(json_t *record, const replay_load *load, const replay_result *result,
                         double *times_ms)
{
    for (size_t i = 0; i < result->count; i++) {
        times_ms[i] =
            ms_of(result->samples[i].start_ns - result->start_ns - load->requests[i].arrival_ns);
    }
    size_t known = add_times(record, "late_ms", times_ms, result->count);
    double late_ms = quantile_of(times_ms, known, 0.99);
    record_put(record, "details", "late_ms_p99", time_or_null(late_ms));
    if (late_ms > LATE_MAX_MS) {
        record_note(record, "late",
                    "Requests left up to %.0f ms after their time in the trace (P99)%s. The "
                    "latencies leave that wait out.",
                    late_ms,
                    result->peak_concurrency == load->concurrency ? ", held back by the concurrency"
                                                                  : "");
    }
}

static void add_columns(json_t *record, const replay_result *result)
{
    json_t *starts = json_array();
    json_t *inputs = json_array();
    json_t *outputs = json_array();
    for (const replay_sample *s = result->samples; s < result->samples + result->count; s++) {
        bool completed = s->outcome == OUTCOME_COMPLETED;
        const replay_tokens *t = &s->tokens;
        json_array_append_new(starts, time_or_null(ms_of(s->start_ns - result->start_ns)));
        json_array_append_new(inputs, count_or_null(t->input, completed && t->input >= 0));
        json_array_append_new(outputs, count_or_null(t->output, completed && t->output >= 0));
    }
    record_put(record, "samples", "start_ms", starts);
    record_put(record, "samples", "input_tokens", inputs);
    record_put(record, "samples", "output_tokens", outputs);
}

static void add_details(json_t *record, const replay_result *result, const totals *sum)
{
    json_object_update_new(
        json_object_get(record, "details"),
        json_pack("{sI sI so so so si sf}", "completed", (json_int_t)sum->completed, "failed",
                  (json_int_t)sum->failed, "input_tokens",
                  count_or_null(sum->input.counted, sum->input.unknown == 0), "output_tokens",
                  count_or_null(sum->output.counted, sum->output.unknown == 0), "seconds",
                  sum->completed > 0 ? json_real(sum->seconds) : json_null(), "peak_concurrency",
                  (int)result->peak_concurrency, "client_cpu_seconds",
                  (double)result->cpu_ns / NS_PER_S));
    const char *cause = NULL;
    json_t *times = NULL;
    json_object_foreach (result->failures, cause, times) {
        record_note(record, NULL, "%lld failed: %s", json_integer_value(times), cause);
    }
}

static void add_conclusions(json_t *record, const replay_options *options, const totals *sum)
{
    double gpus = (double)MAX(json_array_size(json_object_get(record, "gpus")), 1);
    double goodput = json_number_value(record_get(record, "metrics", "goodput_tokens_per_s"));
    if (options->origin->priced && goodput > 0) {
        record_put(record, "details", "usd_per_million_tokens",
                   json_real(options->origin->price_per_hour * gpus * 1e6 / (3600 * goodput)));
    }
    if (options->find_max) {
        record_put(record, "details", "meets_slo",
                   json_boolean(sum->completed > 0 &&
                                (double)sum->good >=
                                    SLO_SHARE_MIN * (double)(sum->completed + sum->failed)));
    }
}

static void flag_lengths(json_t *record, const char *what, const lengths *l, const totals *sum)
{
    double requests = (double)(sum->completed - l->unknown);
    if ((double)l->off > LENGTH_TOLERANCE * (double)l->asked) {
        record_note(record, "different_workload",
                    "This is a different workload: %s had %.1f tokens on average, where %.1f were "
                    "asked for.",
                    what, (double)l->counted / requests, (double)l->asked / requests);
    }
}

static void flag_server(json_t *record, const replay_load *load, const totals *sum)
{
    flag_lengths(record, "prompts", &sum->input, sum);
    flag_lengths(record, "answers", &sum->output, sum);
    if (sum->output.unknown > 0) {
        record_note(record, "no_usage",
                    "The server gave no token count for %" PRId64 " answers, so the figures that "
                    "need one are left out.",
                    sum->output.unknown);
    }
    if (!load->blocks && sum->input.counted > 0 &&
        (double)sum->cached_tokens > CACHED_SHARE_MAX * (double)sum->input.counted) {
        record_note(record, "prefix_cache", "The server had %.0f%% of the prompts' tokens cached.",
                    100 * (double)sum->cached_tokens / (double)sum->input.counted);
    }
    if (sum->timed_out > 0) {
        record_note(record, "timeout", "The timeout ended %" PRId64 " of the requests.",
                    sum->timed_out);
    }
    if (sum->hidden_tokens > sum->completed) {
        record_note(record, NULL,
                    "%" PRId64 " tokens came before the first text of their answers, such as "
                    "hidden reasoning. The time per token is that of the rest.",
                    sum->hidden_tokens);
    }
    if (sum->unpaced > 0) {
        record_note(record, NULL,
                    "%" PRId64 " of the answers came in one piece, and have no time per token. A "
                    "proxy may be buffering them.",
                    sum->unpaced);
    }
}

static void flag_client(json_t *record, const replay_options *options, const replay_load *load,
                        const replay_result *result)
{
    int64_t wall_ns = result->end_ns - result->start_ns;
    double busy = (double)result->cpu_ns / (double)wall_ns;
    if (wall_ns > BUSY_MIN_NS && busy > BUSY_SHARE_MAX) {
        record_note(
            record, "client_busy",
            "The client's one thread was %.0f%% busy, so the server may be faster than this.",
            100 * busy);
    }
    if (!options->trace && options->request_rate == 0 && load->count < load->concurrency) {
        record_note(record, "different_workload",
                    "This is a different workload: --requests %zu cannot keep %u in flight.",
                    load->count, load->concurrency);
    }
}

static void set_status(json_t *record, const replay_load *load, const replay_result *result,
                       const totals *sum)
{
    bool cut_short = (size_t)(sum->completed + sum->failed) < load->count;
    if (cut_short) {
        const char *cause = result->overdue ? "The deadline" : "An interruption";
        record_note(record, NULL, "%s ended the run after %" PRId64 " of %zu requests.",
                    result->hung ? "A server that hung" : cause, sum->completed + sum->failed,
                    load->count);
    }
    const char *status = cut_short ? "partial" : "ok";
    json_object_set_new(record, "status", json_string(sum->completed > 0 ? status : "failed"));
}

tw_status figures_add(json_t *record, const replay_options *options, const replay_load *load,
                      const replay_result *result, tw_error *error)
{
    double *times_ms = calloc(result->count, sizeof *times_ms);
    if (!times_ms) {
        return fail_memory(error);
    }
    totals sum = add_up(load, result, options->slo_ms);
    set_status(record, load, result, &sum);
    add_rates(record, &sum, options->slo_ms);
    add_details(record, result, &sum);
    add_conclusions(record, options, &sum);
    add_columns(record, result);
    for (replay_latency which = 0; which < LATENCY_COUNT; which++) {
        add_latency(record, result, which, times_ms);
    }
    if (options->trace || options->request_rate > 0) {
        add_lateness(record, load, result, times_ms);
    }
    flag_server(record, load, &sum);
    flag_client(record, options, load, result);
    free(times_ms);
    return TW_OK;
}
