/* The result of `vllm bench serve`: the JSON of --save-result, or the table that it prints. The
 * table is first turned into that JSON. */
#include "fleet/input/tool_log.h"
#include "record/record.h"

static const struct field {
    const char *key;
    const char *label;  /* in the table */
    const char *metric; /* or NULL */
} fields[] = {
    {"completed", "Successful requests"},
    {"failed", "Failed requests"},
    {"max_concurrency", "Maximum request concurrency"},
    {"request_rate", "Request rate configured (RPS)"},
    {"total_input_tokens", "Total input tokens"},
    {"total_output_tokens", "Total generated tokens"},
    {"request_throughput", "Request throughput (req/s)", "requests_per_s"},
    {"request_goodput", "Request goodput (req/s)", "goodput_requests_per_s"},
    {"output_throughput", "Output token throughput (tok/s)", METRIC_THROUGHPUT},
    {"total_token_throughput", "Total token throughput (tok/s)", "total_tokens_per_s"},
    {"median_ttft_ms", "Median TTFT (ms)", "ttft_ms_p50"},
    {"p95_ttft_ms", "P95 TTFT (ms)", "ttft_ms_p95"},
    {"p99_ttft_ms", "P99 TTFT (ms)", "ttft_ms_p99"},
    {"median_tpot_ms", "Median TPOT (ms)", "tpot_ms_p50"},
    {"p95_tpot_ms", "P95 TPOT (ms)", "tpot_ms_p95"},
    {"p99_tpot_ms", "P99 TPOT (ms)", "tpot_ms_p99"},
    {"median_e2el_ms", "Median E2EL (ms)", "e2e_ms_p50"},
    {"p95_e2el_ms", "P95 E2EL (ms)", "e2e_ms_p95"},
    {"p99_e2el_ms", "P99 E2EL (ms)", "e2e_ms_p99"},
};

static bool recognises(slice head)
{
    return log_has(head, "Serving Benchmark Result") ||
           log_has(head, "Starting main benchmark run") ||
           (log_has(head, "\"model_id\":") && log_has(head, "\"backend\":"));
}

static double number_in(const json_t *result, const char *key)
{
    const json_t *value = json_object_get(result, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

/* Lengths are means, to two digits, so that runs of one workload fall into one group. */
static void set_workload(tool_log *log, const json_t *result, double requests)
{
    static const char *const lengths[][2] = {{"input_tokens", "total_input_tokens"},
                                             {"output_tokens", "total_output_tokens"}};
    json_object_clear(log->settings);
    if (member_text(result, "model_id")[0]) {
        log_set(log, "model", "%s", member_text(result, "model_id"));
    }
    log_set(log, "requests", "%.0f", requests);
    if (number_in(result, "max_concurrency") > 0) {
        log_set(log, "concurrency", "%.0f", number_in(result, "max_concurrency"));
    }
    if (number_in(result, "request_rate") > 0) {
        log_set(log, "request_rate", "%g", number_in(result, "request_rate"));
    }
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        double mean = number_in(result, lengths[i][1]) / number_in(result, "completed");
        if (mean >= 1 && isfinite(mean)) {
            double step = pow(10, floor(log10(mean)) - 1);
            log_set(log, lengths[i][0], "%.0f", round(mean / step) * step);
        }
    }
    if (!isnan(number_in(result, "request_goodput"))) {
        log_set(log, "slo.given", "yes");
    }
}

static tw_status add_result(tool_log *log, const json_t *result, log_run r, tw_error *error)
{
    double completed = number_in(result, "completed");
    double tokens = number_in(result, "output_throughput");
    if (r.state == RUN_VALID && (isnan(completed) || isnan(tokens))) {
        return log_fail_unknown(
            log, slice_of("a result with no count of requests, or no output throughput"), error);
    }
    if (completed == 0) {
        log_blame(&r, RUN_FAILED, slice_of("no request of vllm bench serve succeeded"));
    }
    if (member_text(result, "host")[0] || member_text(result, "hostname")[0]) {
        log->host = log_name_of(
            slice_of(member_text(result, member_text(result, "host")[0] ? "host" : "hostname")));
    }
    double requests =
        fmax(number_in(result, "num_prompts"), completed + member_number(result, "failed"));
    set_workload(log, result, requests);
    bool added = false;
    TRY(log_add_run(log, &r, &added, error));
    for (const struct field *f = fields; added && f < fields + COUNT_OF(fields); f++) {
        if (f->metric && !isnan(number_in(result, f->key))) {
            TRY(runs_add_value(log->fleet, f->metric, number_in(result, f->key), error));
        }
    }
    if (!added) {
        return TW_OK;
    }
    /* vLLM counts good requests, not good tokens. */
    double good_share =
        fmin(number_in(result, "request_goodput") / number_in(result, "request_throughput"), 1);
    TRY(runs_add_value(log->fleet, METRIC_GOODPUT, tokens * good_share, error));
    return runs_add_value(log->fleet, "failure_rate", 1 - completed / requests, error);
}

static tw_status take_row(tool_log *log, json_t *result, slice line, tw_error *error)
{
    slice value = line;
    slice label = text_cut(&value, ':');
    for (const struct field *f = fields; f < fields + COUNT_OF(fields); f++) {
        size_t name_size = strcspn(f->label, "(");
        if (text_matches(label, f->label)) {
            json_object_set_new(result, f->key, json_real(log_number(trim_spaces(value))));
        } else if (f->label[name_size] && label.size > name_size &&
                   strncasecmp(label.data, f->label, name_size + 1) == 0 && log->rest.size > 0) {
            return log_fail_unknown(log, line, error); /* another unit */
        }
    }
    return TW_OK;
}

static tw_status read_tables(tool_log *log, json_t *result, tw_error *error)
{
    bool open = false;
    bool started = false;
    for (slice line; log_line(log, &line);) {
        started |= log_has(line, "Starting main benchmark run");
        if (log_has(line, "Serving Benchmark Result")) {
            open = started = true;
            json_object_clear(result);
        } else if (open && slice_starts_with(line, slice_of("=========="))) {
            open = started = false;
            TRY(add_result(log, result, (log_run){-1}, error));
            json_object_clear(result);
        } else if (open) {
            TRY(take_row(log, result, line, error));
        }
    }
    log_run r = {-1};
    if (started) {
        log_cut_off(log, &r);
    }
    return started ? add_result(log, result, r, error) : TW_OK;
}

static tw_status read_log(tool_log *log, tw_error *error)
{
    if (log_has(log->text, "Serving Benchmark Result") ||
        log_has(log->text, "Starting main benchmark run")) {
        json_t *result = json_object();
        tw_status status = read_tables(log, result, error);
        json_decref(result);
        return status;
    }
    for (json_t *result; (result = log_json(log));) {
        tw_status status = add_result(log, result, (log_run){-1}, error);
        json_decref(result);
        TRY(status);
    }
    return TW_OK;
}

const tool vllm_tool = {"vllm", recognises, read_log};
