#include "fleet/input/table.h"

#include "base/clock.h"
#include "base/text.h"
#include "fleet/input/runs.h"
#include "fleet/warnings.h"
#include "record/cell.h"
#include "record/table.h"

#include <inttypes.h>
#include <math.h>

static const char *const usual_names[COLUMN_COUNT] = {
    [COLUMN_GPU] = "uuid|gpu_uuid|gpu_id|serial|card",
    [COLUMN_PROVIDER] = "provider|cloud",
    [COLUMN_MODEL] = "gpu_model|gpu_name|gpu_type|gpu|model",
    [COLUMN_TIME] = "timestamp|time|ts|date",
    [COLUMN_ALLOCATION] = "allocation",
    [COLUMN_HOST] = "host|hostname",
    [COLUMN_DRIVER] = "driver|driver_version",
    [COLUMN_REGION] = "region",
    [COLUMN_FORM_FACTOR] = "form_factor",
    [COLUMN_MIG] = "mig|mig_profile",
};

/* Columns that tell workloads apart without being asked to. */
static const char *const usual_settings[] = {
    "batch_size", "concurrency", "input_size", "input_tokens",
    "model",      "precision",   "size",       "workload",
};

/* The columns are those above, then the settings, then the metrics. */
typedef struct table_reader {
    fleet *fleet;
    table *table;
    table_column columns[COLUMN_COUNT + COUNT_OF(usual_settings) + 2 * FLEET_CHOICES_MAX + 1];
    size_t first_metric;
    size_t count;
    buffer hardware;
    json_t *settings;
} table_reader;

static void list_columns(table_reader *r)
{
    const fleet_options *o = &r->fleet->options;
    for (size_t i = 0; i < COLUMN_COUNT; i++) {
        r->columns[r->count++] = (table_column){o->columns[i] ? o->columns[i] : usual_names[i],
                                                o->columns[i] || i == COLUMN_GPU};
    }
    for (size_t i = 0; i < o->settings.count; i++) {
        r->columns[r->count++] = (table_column){o->settings.names[i], true};
    }
    for (size_t i = 0; i < COUNT_OF(usual_settings); i++) {
        r->columns[r->count++] = (table_column){usual_settings[i]};
    }
    r->first_metric = r->count;
    for (size_t i = 0; i < o->metrics.count; i++) {
        const known_metric *known = metric_find(o->metrics.names[i]);
        r->columns[r->count++] =
            (table_column){known ? known->name : o->metrics.names[i], !o->metrics_optional};
    }
    for (size_t i = 0; o->metrics.count == 0 && i <= KNOWN_METRICS; i++) {
        r->columns[r->count++] =
            (table_column){i < KNOWN_METRICS ? known_metrics[i].name : "value"};
    }
}

/* Whether the file lacks a column, or it has another part to play than a usual name suggests. */
static bool is_unused(const table_reader *r, size_t column)
{
    const char *heading = table_heading(r->table, column);
    for (size_t i = 0; heading && !r->columns[column].required && i < r->count; i++) {
        bool stronger = r->columns[i].required || (column < r->first_metric && i < column) ||
                        (column < r->first_metric && i >= r->first_metric);
        if (i != column && stronger && table_heading(r->table, i) == heading) {
            return true;
        }
    }
    return !heading;
}

/* Clears the names of the columns that are not to be read. */
static tw_status settle_columns(table_reader *r, tw_error *error)
{
    bool measured = false;
    for (size_t i = 0; i < r->count; i++) {
        r->columns[i].names = is_unused(r, i) ? NULL : r->columns[i].names;
        measured |= i >= r->first_metric && r->columns[i].names;
    }
    if (measured) {
        return TW_OK;
    }
    buffer others = {0};
    const char *heading = NULL;
    for (size_t at = 0; others.size < 800 && (heading = table_other_heading(r->table, &at));) {
        buffer_printf(&others, "%s%.60s", others.size ? ", " : "", heading);
    }
    error_set(error, TW_INVALID, "%s: %s; its other columns are: %s", r->fleet->source,
              r->fleet->options.metrics.count ? "no column has a metric of the contract"
                                              : "say with --metric which column to judge",
              others.size ? buffer_text(&others) : "none");
    buffer_free(&others);
    return TW_INVALID;
}

static slice text_of(const table_reader *r, size_t column)
{
    slice text = r->columns[column].names ? table_cell(r->table, column) : slice_of("");
    return cell_is_missing(text) ? slice_of("") : text;
}

/* A column that only has a usual name may hold something else, such as a duration. */
static tw_status read_time(table_reader *r, int64_t *time_s, tw_error *error)
{
    slice text = text_of(r, COLUMN_TIME);
    int64_t ns = 0;
    *time_s = NO_TIME;
    if (!r->columns[COLUMN_TIME].names) {
        return TW_OK;
    }
    if (text.size == 0 || slice_is(text, "-1") || slice_is(text, "0")) {
        fleet_warn_here(r->fleet, "missing_time", "Rows with no time, kept");
        return TW_OK;
    }
    tw_error problem;
    if (table_time(r->table, COLUMN_TIME, &ns, &problem) == TW_OK) {
        *time_s = ns / NS_PER_S;
    } else if (r->columns[COLUMN_TIME].required) {
        return error_copy(error, &problem);
    } else {
        fleet_warn(r->fleet, "missing_time", "Times that cannot be read, in rows that were kept",
                   "%s", problem.message);
    }
    return TW_OK;
}

static run_input describe(table_reader *r)
{
    slice mig = text_of(r, COLUMN_MIG);
    bool whole = text_matches(mig, "no") || text_matches(mig, "false") ||
                 text_matches(mig, "disabled") || slice_is(mig, "0");
    buffer_clear(&r->hardware);
    hardware_add_name(&r->hardware, text_of(r, COLUMN_MODEL).data,
                      text_of(r, COLUMN_FORM_FACTOR).data, whole ? "" : mig.data);
    json_object_clear(r->settings);
    for (size_t i = COLUMN_COUNT; i < r->first_metric; i++) {
        slice text = text_of(r, i);
        double number = 0;
        if (text.size > 0) {
            bool numeric = cell_number(text, 0, &number) == CELL_READ;
            json_object_set_new(r->settings, r->columns[i].names,
                                numeric ? json_sprintf("%.15g", number) : json_string(text.data));
        }
    }
    return (run_input){
        .kind = SLICE("table"),
        .hardware = slice_of(buffer_text(&r->hardware)),
        .gpus = 1,
        .settings = r->settings,
        .gpu = text_of(r, COLUMN_GPU),
        .provider = text_of(r, COLUMN_PROVIDER),
        .allocation = text_of(r, COLUMN_ALLOCATION),
        .host = text_of(r, COLUMN_HOST),
        .driver = text_of(r, COLUMN_DRIVER),
        .region = text_of(r, COLUMN_REGION),
        .usd_per_hour = NAN,
    };
}

/* Warns of what is wrong with the row as a whole, and returns whether it counts. */
static bool admit(table_reader *r, const run_input *e)
{
    fleet *f = r->fleet;
    if (table_row_is_cut_off(r->table)) {
        fleet_warn_here(f, "cut_off", "Last lines that are cut off, left out");
        return false;
    }
    if (!runs_include(f, e)) {
        return false;
    }
    if (e->gpu.size == 0) {
        fleet_warn_here(f, "missing_gpu", "Rows that name no GPU, left out");
        return false;
    }
    if (runs_seen_before(f, table_row_digest(r->table))) {
        /* With no times, a rerun that rounds to the same value looks like a duplicate. */
        bool dated = r->columns[COLUMN_TIME].names != NULL;
        fleet_warn_here(f, "duplicate",
                        dated ? "Duplicate rows, counted once"
                              : "Duplicate rows, kept as reruns since the table has no times");
        return !dated;
    }
    if (table_row_is_unended(r->table)) {
        fleet_warn_here(f, "unended", "Last lines with no line end, kept though perhaps cut off");
    }
    if (r->columns[COLUMN_PROVIDER].names && e->provider.size == 0) {
        fleet_warn_here(f, "missing_provider", "Rows that name no provider, kept");
    }
    return true;
}

static tw_status add_row(table_reader *r, tw_error *error)
{
    fleet *f = r->fleet;
    f->line = table_line(r->table);
    run_input e = describe(r);
    if (!admit(r, &e)) {
        return TW_OK;
    }
    TRY(read_time(r, &e.time_s, error));
    tw_status status = runs_add(f, &e, error);
    for (size_t i = r->first_metric; status == TW_OK && i < r->count; i++) {
        double value = 0;
        if (r->columns[i].names) {
            TRY(table_number(r->table, i, &value, error));
            status = runs_add_value(f, r->columns[i].names, value, error);
        }
    }
    if (status != TW_OK) {
        error_prefix(error, "%s, line %" PRIu64, f->source, f->line);
    }
    return status;
}

tw_status fleet_read_table(fleet *f, FILE *file, tw_error *error)
{
    table_reader r = {f};
    list_columns(&r);
    tw_status status = table_open(file, f->source, r.columns, r.count, &r.table, error);
    if (status == TW_INVALID && strstr(error->message, "no column \"uuid\"")) {
        error_prefix(error, "say with --gpu-column which column tells GPUs apart");
    }
    TRY(status);
    r.settings = json_object();
    status = settle_columns(&r, error);
    for (bool found = true; status == TW_OK && found;) {
        status = table_next(r.table, &found, error);
        status = status == TW_OK && found ? add_row(&r, error) : status;
    }
    table_close(r.table);
    buffer_free(&r.hardware);
    json_decref(r.settings);
    return status;
}
