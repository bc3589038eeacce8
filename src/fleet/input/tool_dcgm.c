/* The output of `dcgmi diag`, as a table or as JSON, from DCGM 2 to 4. It is one run of the host.
 */
#include "fleet/input/tool_log.h"
#include "record/record.h"

typedef struct diagnosis {
    log_run run;
    double passed;  /* tests */
    bool names_gpu; /* in the cause of its failure */
} diagnosis;

static bool recognises(slice head)
{
    return log_has(head, "\"DCGM GPU Diagnostic\"") || log_has(head, "\"DCGM Diagnostic\"") ||
           log_has(head, "Successfully ran diagnostic") ||
           (log_has(head, "| Diagnostic") && log_has(head, "| Result"));
}

/* False if it is no status. `where` says which GPUs have it, and may be empty. */
static bool take_status(diagnosis *d, slice test, slice status, slice where)
{
    char cause[LOG_NAME_BYTES];
    snprintf(cause, sizeof cause, "dcgmi diag, %.80s%s%.80s", log_name_of(test).text,
             where.size ? ", " : "", log_name_of(where).text);
    if (text_matches(status, "fail")) {
        d->run.state = RUN_FAILED;
        d->run.cause = d->names_gpu ? d->run.cause : log_name_of(slice_of(cause));
        d->names_gpu |= where.size > 0;
    } else if (text_matches(status, "warn")) {
        d->run.health |= HEALTH_BIT(HEALTH_TOOL_WARNING);
        d->run.cause = d->run.cause.text[0] ? d->run.cause : log_name_of(slice_of(cause));
    } else {
        return text_matches(status, "pass") || text_matches(status, "skip") ||
               text_matches(status, "not") || text_matches(status, "not run");
    }
    return true;
}

/* A row is "| PCIe | Pass - All |". One with no name goes on with the row above: with a status for
 * some GPUs, or with more of a message. */
static tw_status read_table(tool_log *log, diagnosis *d, tw_error *error)
{
    slice test = slice_of("");
    bool in_tests = false;
    bool in_message = false;
    bool closed = false;
    for (slice line; log_line(log, &line);) {
        closed = (slice_starts_with(line, slice_of("+--------")) && log_has(line, "-+-") &&
                  slice_ends_with(line, slice_of("-+"))) ||
                 (closed && !log_has(line, "| "));
        if (log_has(line, "--  ")) {
            in_tests = !log_has(line, "Metadata");
            continue;
        }
        slice row = line;
        if (!in_tests || !text_skip(&row, "|") || !slice_ends_with(row, slice_of("|"))) {
            continue;
        }
        slice name = trim_spaces(text_cut(&row, '|'));
        slice result = trim_spaces(text_cut(&row, '|'));
        slice where = slice_of("");
        if (name.size > 0) {
            in_message = slice_starts_with(name, slice_of("Warning")) ||
                         slice_starts_with(name, slice_of("Info")) ||
                         slice_starts_with(name, slice_of("Error"));
            in_message &= !slice_is(name, "Inforom");
            test = in_message ? test : name;
        } else if (slice_starts_with(result, slice_of("GPU")) && log_has(result, ": ")) {
            where = text_cut(&result, ':');
            result = trim_spaces(result);
        }
        if (slice_is(name, "Error") && d->run.state != RUN_FAILED) {
            take_status(d, name, slice_of("fail"), result);
        }
        slice status = take_while(&result, isalpha);
        where = where.size > 0 ? where : log_after(result, "-");
        if (name.size > 0 && in_message) {
            continue;
        }
        if (!take_status(d, test, status, where) && name.size > 0) {
            return log_fail_unknown(log, line, error);
        }
        d->passed += name.size > 0 && text_matches(status, "pass");
    }
    if (!closed) {
        log_cut_off(log, &d->run);
    }
    return TW_OK;
}

static tw_status take_test(tool_log *log, diagnosis *d, const json_t *test, tw_error *error)
{
    const json_t *results = json_object_get(test, "results");
    const json_t *summary = json_object_get(test, "test_summary");
    bool passed = false;
    for (size_t i = 0; i < json_array_size(results) + (summary != NULL); i++) {
        const json_t *result = i < json_array_size(results) ? json_array_get(results, i) : summary;
        const json_t *id =
            json_object_get(result, json_object_get(result, "gpu_id") ? "gpu_id" : "entity_id");
        const char *ids =
            id ? json_string_value(id) : json_string_value(json_object_get(result, "gpu_ids"));
        char where[LOG_NAME_BYTES] = "";
        if (ids) {
            snprintf(where, sizeof where, "GPU %.80s", ids);
        } else if (id) {
            snprintf(where, sizeof where, "GPU %g", json_number_value(id));
        }
        slice status = slice_of(member_text(result, "status"));
        if (!take_status(d, slice_of(member_text(test, "name")), status, slice_of(where))) {
            return log_fail_unknown(log, status, error);
        }
        passed |= text_matches(status, "pass");
    }
    d->passed += passed;
    return TW_OK;
}

static tw_status take_document(tool_log *log, diagnosis *d, const json_t *document, tw_error *error)
{
    const json_t *all = json_object_get(document, "DCGM Diagnostic");
    all = all ? all : json_object_get(document, "DCGM GPU Diagnostic");
    const char *trouble = member_text(all, "runtime_error");
    if (trouble[0]) {
        log_blame(&d->run, RUN_DOUBTFUL, slice_of(trouble));
    }
    const json_t *categories = json_object_get(all, "test_categories");
    for (size_t c = 0; c < json_array_size(categories); c++) {
        const json_t *tests = json_object_get(json_array_get(categories, c), "tests");
        for (size_t t = 0; t < json_array_size(tests); t++) {
            TRY(take_test(log, d, json_array_get(tests, t), error));
        }
    }
    return TW_OK;
}

static tw_status read_log(tool_log *log, tw_error *error)
{
    diagnosis d = {{-1}};
    if (log_has(log->text, "Diagnostic\"")) {
        for (json_t *document; (document = log_json(log));) {
            tw_status status = take_document(log, &d, document, error);
            json_decref(document);
            TRY(status);
        }
    } else {
        TRY(read_table(log, &d, error));
    }
    if (d.passed == 0 && d.run.state == RUN_VALID) {
        log_cut_off(log, &d.run);
    }
    return log_add_result(log, &d.run, "dcgm_tests_passed", d.passed, error);
}

const tool dcgm_tool = {"dcgm", recognises, read_log};
