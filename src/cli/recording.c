#include "cli/recording.h"

#include "base/date.h"
#include "measure/deadline.h"
#include "record/write.h"

#include <time.h>

#define NAME_MAX_BYTES 256

static record_origin origin;
static const char *destination;

static void parse_price(struct argp_state *state, char *text, const cli_option *o)
{
    origin.priced = true;
    option_dollars(state, text, o);
}

static void parse_date(struct argp_state *state, char *text, const cli_option *o)
{
    static char date[16];
    slice rest = slice_of(text);
    int64_t seconds = 0;
    if (time_take(&rest, strchr(text, '/') ? "%Y/%m/%d" : "%Y-%m-%d", &seconds) != TIME_EXACT ||
        rest.size > 0 || seconds < 0) {
        argp_error(state, "\"%s\" is not a date like 2026-12-26, with the year first", text);
    }
    strftime(date, sizeof date, "%F", gmtime_r(&(time_t){seconds}, &(struct tm){0}));
    origin.price_date = date;
}

static void settle(struct argp_state *state)
{
    if (!origin.priced && (origin.price_date || origin.price_terms)) {
        argp_error(state, "a price's date and terms need a --price-per-hour");
    }
    if (destination && (!destination[0] || strcmp(destination, "-") == 0)) {
        argp_error(state, "-o needs a file or an address; --json prints the records");
    }
}

static const cli_option option_list[] = {
    {.help = "The record:"},
    {"output", "RECORDS", "Add the records to a file, or a tw:// or s3:// address", option_text,
     &destination, .letter = 'o'},
    {"provider", "NAME", "Who rents the machine out", option_name, &origin.provider,
     .high = NAME_MAX_BYTES},
    {"region", "NAME", "Where it is", option_name, &origin.region, .high = NAME_MAX_BYTES},
    {"instance-type", "NAME", "What it is sold as", option_name, &origin.instance_type,
     .high = NAME_MAX_BYTES},
    {"allocation", "ID", "This rental of it (default: the boot id)", option_name,
     &origin.allocation, .high = NAME_MAX_BYTES},
    {"price-per-hour", "USD", "The price of one GPU", parse_price, &origin.price_per_hour},
    {"price-date", "DATE", "When that was quoted (default: today)", parse_date},
    {"price-terms", "TEXT", "Such as on-demand, spot or 1-year", option_name, &origin.price_terms,
     .high = NAME_MAX_BYTES},
    {0},
};

const option_table recording_options = {option_list, settle};

const record_origin *recording_origin(void)
{
    return &origin;
}

int recording_check(const arguments *given)
{
    tw_error error;
    return destination && records_check(destination, given->store, &error) != TW_OK
               ? cli_fail(&error)
               : EXIT_SUCCESS;
}

int recording_write(const arguments *given, const json_t *records)
{
    tw_error error;
    if (!destination || json_array_size(records) == 0 ||
        records_write(destination, given->store, records, &error) == TW_OK) {
        return EXIT_SUCCESS;
    }
    cli_say(error.message);
    cli_say("these records were not kept:");
    char *lines = records_as_lines(records);
    fputs(lines ? lines : "", stderr);
    free(lines);
    return EXIT_FAILURE;
}

void recording_print_notes(const json_t *record, const char *label)
{
    const json_t *notes = json_object_get(record, "notes");
    for (size_t i = 0; i < json_array_size(notes); i++) {
        printf("%s%s\n", label, json_string_value(json_array_get(notes, i)));
    }
}

int recording_exit(const task *t, int status)
{
    if (t->cancelled) {
        progress_die();
    }
    if (deadline_left_threads()) {
        fflush(stdout);
        _Exit(status);
    }
    return status;
}
