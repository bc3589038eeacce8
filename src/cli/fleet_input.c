#include "cli/fleet_input.h"

#include "fleet/input/collectives.h"
#include "fleet/input/prices.h"
#include "fleet/input/read.h"
#include "fleet/warnings.h"

#define COLUMN(which) option_text, &fleet_input.options.columns[which]

fleet fleet_input;
static const char *prices;

void option_choice(struct argp_state *state, char *text, const cli_option *o)
{
    if (!choices_add(o->target, text)) {
        argp_error(state, "at most %d metrics or settings can be named", FLEET_CHOICES_MAX);
    }
}

static const cli_option option_list[] = {
    {"prices", "SHEET", "A CSV of offers (default: the records' prices)", option_text, &prices},
    {"keep-flagged", NULL, "Count flagged and partial records too", option_flag,
     &fleet_input.options.keep_flagged},
    {"only-provider", "NAME", "Leave the other providers out, and your other costs off the page",
     option_text, &fleet_input.options.only_provider},
    {"assume-provider", "NAME", "The provider of logs, rows and records that name none",
     option_text, &fleet_input.options.assumed_provider},
    {.help = "The columns of a CSV, where they have unusual names:"},
    {"gpu-column", "NAME", "Tells GPUs apart (default: uuid)", COLUMN(COLUMN_GPU)},
    {"host-column", "NAME", "(default: host)", COLUMN(COLUMN_HOST)},
    {"status-column", "NAME", "Says whether a run passed (default: status)", COLUMN(COLUMN_STATUS)},
    {"provider-column", "NAME", "(default: provider)", COLUMN(COLUMN_PROVIDER)},
    {"model-column", "NAME", "(default: gpu_model)", COLUMN(COLUMN_MODEL)},
    {"time-column", "NAME", "(default: timestamp)", COLUMN(COLUMN_TIME)},
    {"allocation-column", "NAME", "Tells rentals apart (default: allocation, else host)",
     COLUMN(COLUMN_ALLOCATION)},
    {"setting-column", "NAME", "Tells workloads apart; may be repeated", option_choice,
     &fleet_input.options.settings},
    {0},
};

const option_table fleet_input_options = {option_list};

tw_status fleet_input_read(const arguments *given, size_t first, tw_error *error)
{
    fleet_input.options.store = given->store;
    for (size_t i = first; i < given->word_count; i++) {
        TRY(fleet_read(&fleet_input, given->words[i], error));
    }
    TRY(collectives_settle(&fleet_input, error));
    return prices ? prices_read(&fleet_input, prices, error) : TW_OK;
}

tw_status fleet_print_json(json_t *result, tw_error *error)
{
    if (!result) {
        return fail_memory(error);
    }
    cli_print_json(result);
    return TW_OK;
}

void fleet_input_close(void)
{
    buffer warnings = fleet_warnings(&fleet_input);
    fflush(stdout);
    FOR_EACH (const warning, w, warnings) {
        cli_say(w->message);
    }
    fleet_free(&fleet_input);
}
