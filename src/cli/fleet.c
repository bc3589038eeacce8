#include "cli/fleet_input.h"
#include "cli/report_file.h"
#include "fleet/contract/draft.h"
#include "fleet/report/analysis_layout.h"
#include "fleet/report/csv.h"
#include "fleet/report/html.h"
#include "fleet/report/json.h"

static tw_status write_draft(FILE *out, const analysis *a, tw_error *error)
{
    return contract_draft(out, a->fleet, error);
}

/* The files that the command can write. */
enum {
    HTML,
    CSV,
    DRAFT
};
static struct output {
    tw_status (*write)(FILE *out, const analysis *a, tw_error *error);
    const char *start; /* of an earlier one, which may be replaced; or NULL */
    const char *path;
} outputs[] = {
    [HTML] = {analysis_write_html, PAGE_START},
    [CSV] = {analysis_write_csv, "gpu,workload,metric,scope,"},
    [DRAFT] = {write_draft},
};

static tw_status write_output(const struct output *o, const analysis *a, tw_error *error)
{
    FILE *out = NULL;
    TRY(report_open(o->path, &out, error));
    return report_close(o->path, out, o->write(out, a, error), error);
}

static tw_status report_on(const arguments *given, analysis *a, tw_error *error)
{
    int to_stdout = given->json;
    for (size_t i = 0; i < COUNT_OF(outputs); i++) {
        TRY(report_check(outputs[i].path, outputs[i].start, error));
        to_stdout += report_is_stdout(outputs[i].path);
    }
    if (to_stdout > 1) {
        return fail(error, TW_INVALID, "only one form of the report can go to standard output");
    }
    TRY(fleet_input_read(given, 0, error));
    TRY(fleet_analyse(&fleet_input, a, error));
    for (size_t i = 0; i < COUNT_OF(outputs); i++) {
        if (outputs[i].path) {
            TRY(write_output(&outputs[i], a, error));
        }
    }
    if (given->json) {
        return fleet_print_json(analysis_json(a), error);
    }
    if (to_stdout == 0) {
        layout l = analysis_layout(a, false);
        return layout_write_text(stdout, &l, error);
    }
    return TW_OK;
}

static int run_fleet(const arguments *given)
{
    tw_error error;
    analysis a = {0};
    tw_status status = report_on(given, &a, &error);
    pool_free(&a.pool);
    fleet_input_close();
    return status == TW_OK ? EXIT_SUCCESS : cli_fail(&error);
}

static const cli_option option_list[] = {
    {"metric", "NAME", "A metric or a CSV's column to judge; may be repeated", option_choice,
     &fleet_input.options.metrics},
    {"lower-is-better", NULL, "For a CSV's metrics, such as times", option_flag,
     &fleet_input.options.less_is_better},
    {"only-gpu", "WORDS", "Leave out GPUs whose names lack these", option_text,
     &fleet_input.options.only_gpu},
    {"html", "FILE", "Write the report as one web page", option_text, &outputs[HTML].path},
    {"csv", "FILE", "Write the figures as CSV", option_text, &outputs[CSV].path},
    {"draft", "FILE", "Write a first contract for `accept`", option_text, &outputs[DRAFT].path},
    {0},
};

const command fleet_command = {
    .name = "fleet",
    .summary = "Compare many GPUs and providers: distributions, slow GPUs and cost",
    .usage = "RECORDS...",
    .help = "RECORDS are files of records, CSVs, logs of other tools, folders, or tw:// or s3:// "
            "addresses. A FILE of "
            "- is standard output.\n\nExamples:\n"
            "  tensorwell fleet records/ --prices prices.csv --html report.html\n"
            "  tensorwell fleet runs.csv --metric tflops --gpu-column serial",
    .words_min = 1,
    .words_max = SIZE_MAX,
    .options = {option_list, .shared = &fleet_input_options},
    .run = run_fleet,
};
