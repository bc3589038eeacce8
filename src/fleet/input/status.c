#include "fleet/input/status.h"

#include "record/cell.h"

static const struct {
    const char *words;
    run_state state;
} statuses[] = {
    {"ok okay pass passed passing success successful succeeded complete completed done finished "
     "good healthy true yes valid active running ready warn warning",
     RUN_VALID},
    {"partial timeout timed hung hang cancelled canceled aborted killed skip skipped incomplete "
     "pending unknown",
     RUN_DOUBTFUL},
    {"fail failed failure failing error err errored fault faulty bad dead down broken unhealthy "
     "crash crashed false no nok",
     RUN_FAILED},
    {"wrong mismatch corrupt corrupted sdc", RUN_WRONG},
};

bool status_read(const char *heading, slice word, run_state *state)
{
    double number = 0;
    *state = RUN_VALID;
    if (cell_number(word, CONVENTION_POINT, &number) == CELL_READ) {
        /* A result may be a measurement. A status of 0 may mean success, or the opposite. */
        *state = has_words(heading, "passed") && number == 0 ? RUN_FAILED : RUN_VALID;
        return has_words(heading, "passed") || has_words(heading, "result");
    }
    slice first = take_while(&word, isalpha);
    for (size_t i = 0; i < COUNT_OF(statuses); i++) {
        for (slice rest = slice_of(statuses[i].words); rest.size > 0;) {
            if (cell_names_match(first, text_cut(&rest, ' '))) {
                *state = statuses[i].state;
                return true;
            }
        }
    }
    return false;
}

#define REASON(name) "clocks_event_reasons." name "|clocks_throttle_reasons." name

const health_column health_columns[HEALTH_COLUMNS] = {
    {"remapped_rows.failure", HEALTH_REMAP_FAILED},
    {"remapped_rows.pending", HEALTH_REMAP_PENDING},
    {"retired_pages.pending", HEALTH_REMAP_PENDING},
    {"ecc.errors.uncorrected.volatile.total", HEALTH_ECC_UNCORRECTED},
    {"ecc.errors.uncorrected.volatile.dram|ecc.errors.uncorrected.volatile.device_memory",
     HEALTH_ECC_UNCORRECTED},
    {REASON("hw_thermal_slowdown"), HEALTH_HOT},
    {REASON("sw_thermal_slowdown"), HEALTH_HOT},
    {REASON("hw_power_brake_slowdown"), HEALTH_BRAKED},
    {REASON("hw_slowdown"), HEALTH_BRAKED},
};

bool health_cell_is_set(slice text)
{
    double count = 0;
    return text_matches(text, "yes") || text_matches(text, "active") ||
           text_matches(text, "true") ||
           (cell_number(text, CONVENTION_POINT, &count) == CELL_READ && count > 0);
}
