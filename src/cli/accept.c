#include "base/clock.h"
#include "cli/fleet_input.h"
#include "cli/report_file.h"
#include "fleet/input/collectives.h"
#include "fleet/input/read.h"
#include "fleet/report/html.h"
#include "fleet/report/json.h"
#include "fleet/report/verdict_layout.h"
#include "record/cell.h"

static const char *machine;
static const char *page;
static int64_t as_of_s = NO_TIME;

static void parse_machine(struct argp_state *state, char *text, const cli_option *o)
{
    if (machine) {
        argp_error(state, "--machine takes one file, folder or prefix");
    }
    machine = text;
}

static void parse_as_of(struct argp_state *state, char *text, const cli_option *o)
{
    int64_t ns = 0;
    if (cell_time(slice_of(text), 0, &ns) != CELL_READ) {
        argp_error(state, "\"%s\" is not a date like 2026-12-26", text);
    }
    as_of_s = ns / NS_PER_S;
}

static tw_status judge(const arguments *given, contract *c, verdict *v, tw_error *error)
{
    if (given->word_count < 2 && !machine) {
        return fail(error, TW_INVALID, "expected a contract, and then records or --machine");
    }
    if (given->json && report_is_stdout(page)) {
        return fail(error, TW_INVALID, "only one form of the report can go to standard output");
    }
    TRY(report_check(page, PAGE_START, error));
    int64_t now_s = as_of_s == NO_TIME ? time(NULL) : as_of_s;
    TRY(contract_read(given->words[0], c, error));
    fleet *f = &fleet_input;
    f->options.store = given->store;
    f->options.metrics_optional = true;
    for (size_t i = 0; i < c->clause_count; i++) {
        choices_add(&f->options.metrics, c->clauses[i].metric);
    }
    /* The machine comes first, so that its records among the fleet's are the duplicates. */
    if (machine) {
        f->candidate = true;
        TRY(fleet_read(f, machine, error));
        TRY(collectives_settle(f, error));
        f->candidate = false;
    }
    size_t unread_of_machine = f->unread;
    TRY(fleet_input_read(given, 1, error));
    f->unread = machine ? unread_of_machine : f->unread;
    f->candidate = machine != NULL;
    TRY(contract_judge(c, f, now_s, v, error));
    if (page) {
        FILE *out = NULL;
        TRY(report_open(page, &out, error));
        TRY(report_close(page, out, verdict_write_html(out, v, f, error), error));
    }
    if (report_is_stdout(page)) {
        return TW_OK;
    }
    if (given->json) {
        return fleet_print_json(verdict_json(v, f), error);
    }
    layout l = verdict_layout(v, false);
    return layout_write_text(stdout, &l, error);
}

static int run_accept(const arguments *given)
{
    static const int exits[] = {
        [PASS] = EXIT_SUCCESS, [UNDECIDED] = EXIT_UNDECIDED, [FAIL] = EXIT_FAILURE};
    tw_error error;
    contract c = {0};
    verdict v = {0};
    tw_status status = judge(given, &c, &v, &error);
    pool_free(&v.pool);
    fleet_input_close();
    contract_free(&c);
    /* Status 1 is a verdict, on which a script may return a machine. Trouble in reading is none. */
    if (status != TW_OK) {
        return cli_fail(&error) == EXIT_USAGE ? EXIT_USAGE : EXIT_UNDECIDED;
    }
    return exits[v.outcome];
}

static const cli_option option_list[] = {
    {"machine", "RECORDS", "Judge the one machine in these records, and rank it among the others",
     parse_machine},
    {"html", "FILE", "Write the verdict as one web page", option_text, &page},
    {"as-of", "DATE", "The day from which ages count (default: now)", parse_as_of},
    {0},
};

const command accept_command = {
    .name = "accept",
    .summary = "Judge a fleet, a cluster or one machine against a contract",
    .usage = "CONTRACT RECORDS...",
    .help = "The exit status is 0 for pass or keep, 1 for fail or return, and 3 for undecided. "
            "`tensorwell fleet --draft FILE` writes a first contract.\n\nExamples:\n"
            "  tensorwell accept contract.ini records/ --prices prices.csv\n"
            "  tensorwell accept contract.ini records/ --machine new.jsonl",
    .words_min = 1,
    .words_max = SIZE_MAX,
    .options = {option_list, .shared = &fleet_input_options},
    .run = run_accept,
};
