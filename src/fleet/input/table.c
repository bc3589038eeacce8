#include "fleet/input/table.h"

#include "base/clock.h"
#include "base/text.h"
#include "fleet/input/runs.h"
#include "fleet/input/status.h"
#include "fleet/warnings.h"
#include "record/cell.h"
#include "record/table.h"

#include <inttypes.h>
#include <math.h>

#define GPU_NUMBER_MAX 1000
#define CAUSE_MAX_BYTES 200

static const char *const usual_names[COLUMN_COUNT] = {
    [COLUMN_GPU] = ("uuid|gpu_uuid|gpu_id|serial|card|gpu_index|gpu_number|device_id|local_rank|"
                    "device|gpu|index|pci.bus_id|gpu_bus_id"),
    [COLUMN_PROVIDER] = "provider|cloud",
    [COLUMN_MODEL] = "gpu_model|gpu_name|gpu_type|gpu|model",
    [COLUMN_TIME] = "timestamp|time|ts|date",
    [COLUMN_ALLOCATION] = "allocation",
    [COLUMN_HOST] = "host|hostname|node|node_name|node_id|machine|server|instance_id",
    [COLUMN_DRIVER] = "driver|driver_version",
    [COLUMN_REGION] = "region",
    [COLUMN_FORM_FACTOR] = "form_factor",
    [COLUMN_MIG] = "mig|mig_profile",
    [COLUMN_STATUS] = "status|result|verdict|outcome|passed|health",
};

/* Columns that tell workloads apart without being asked to. */
static const char *const usual_settings[] = {
    "batch_size", "concurrency", "input_size", "input_tokens",
    "model",      "precision",   "size",       "workload",
};

/* The columns are those above, then those of health, then the settings, then the metrics. */
#define FIRST_SETTING (COLUMN_COUNT + HEALTH_COLUMNS)

typedef struct table_reader {
    fleet *fleet;
    const table_dialect *dialect;
    table *table;
    table_column
        columns[FIRST_SETTING + COUNT_OF(usual_settings) + 3 * FLEET_CHOICES_MAX + KNOWN_METRICS];
    size_t first_metric;
    size_t count;
    buffer hardware;
    buffer gpu;
    json_t *settings;
} table_reader;

static void list_columns(table_reader *r)
{
    const fleet_options *o = &r->fleet->options;
    for (size_t i = 0; i < COLUMN_COUNT; i++) {
        r->columns[r->count++] = (table_column){o->columns[i] ? o->columns[i] : usual_names[i],
                                                o->columns[i] || i == COLUMN_GPU};
    }
    if (r->dialect->model_column && !o->columns[COLUMN_MODEL]) {
        r->columns[COLUMN_MODEL].names = r->dialect->model_column;
    }
    for (size_t i = 0; i < HEALTH_COLUMNS; i++) {
        r->columns[r->count++] = (table_column){health_columns[i].names};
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
    for (size_t i = 0; o->metrics.count == 0 && i < r->dialect->metric_count; i++) {
        r->columns[r->count++] = (table_column){r->dialect->metrics[i]};
    }
}

/* Whether the file lacks a column, or it has another part to play than a usual name suggests. */
static bool is_unused(const table_reader *r, size_t column)
{
    const char *heading = table_heading(r->table, column);
    for (size_t i = 0; heading && !r->columns[column].required && i < r->count; i++) {
        bool stronger = r->columns[i].required || (column < r->first_metric && i < column) ||
                        (column < r->first_metric && i >= r->first_metric);
        stronger &= column < COLUMN_COUNT || column >= FIRST_SETTING;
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
        bool of_health = i >= COLUMN_STATUS && i < FIRST_SETTING;
        measured |= r->columns[i].names &&
                    (i >= r->first_metric || (of_health && r->fleet->options.metrics_optional));
    }
    if (measured || r->dialect->host) {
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
    for (size_t i = FIRST_SETTING; i < r->first_metric; i++) {
        slice text = text_of(r, i);
        double number = 0;
        if (text.size > 0) {
            bool numeric = cell_number(text, 0, &number) == CELL_READ;
            json_object_set_new(r->settings, r->columns[i].names,
                                numeric ? json_sprintf("%.15g", number) : json_string(text.data));
        }
    }
    slice host = text_of(r, COLUMN_HOST);
    return (run_input){
        .kind = SLICE("table"),
        .hardware = slice_of(buffer_text(&r->hardware)),
        .gpus = 1,
        .settings = r->settings,
        .gpu = text_of(r, COLUMN_GPU),
        .provider = text_of(r, COLUMN_PROVIDER),
        .allocation = text_of(r, COLUMN_ALLOCATION),
        .host = host.size == 0 && r->dialect->host ? slice_of(r->dialect->host) : host,
        .imported = r->dialect->host != NULL,
        .driver = text_of(r, COLUMN_DRIVER),
        .region = text_of(r, COLUMN_REGION),
        .usd_per_hour = NAN,
    };
}

/* The number in "3", "GPU 3" or "cuda:3"; or -1. */
static int gpu_number(slice text)
{
    slice word = take_while(&text, isalpha);
    if (word.size > 0) {
        take_while(&text, ispunct);
    }
    double number = 0;
    bool fits = (word.size == 0 || text_matches(word, "gpu") || text_matches(word, "cuda") ||
                 text_matches(word, "nvidia")) &&
                cell_number(trim_spaces(text), CONVENTION_POINT, &number) == CELL_READ;
    return fits && number >= 0 && number < GPU_NUMBER_MAX && number == floor(number) ? (int)number
                                                                                     : -1;
}

/* A number or a PCI address tells GPUs apart only within their host. */
static tw_status name_gpu(table_reader *r, run_input *e, tw_error *error)
{
    const char *heading = table_heading(r->table, COLUMN_GPU);
    slice place = e->host.size > 0 ? e->host : e->allocation;
    int number = gpu_number(e->gpu);
    bool guessed =
        !r->fleet->options.columns[COLUMN_GPU] &&
        (text_matches(slice_of(heading), "gpu") || text_matches(slice_of(heading), "device"));
    if (guessed && number < 0 && strncasecmp(e->gpu.data, "GPU-", 4) != 0) {
        return table_fail(
            r->table, COLUMN_GPU,
            "is no UUID or number; say with --gpu-column which column tells GPUs apart", error);
    }
    bool is_address = e->gpu.size > 5 && e->gpu.data[e->gpu.size - 2] == '.' &&
                      e->gpu.data[e->gpu.size - 5] == ':';
    if (has_words(heading, "uuid") || has_words(heading, "serial") || (number < 0 && !is_address)) {
        return TW_OK;
    }
    if (place.size == 0) {
        if (number == 0) {
            fleet_warn_here(r->fleet, "no_host",
                            "GPU numbers with no host, taken as one GPU each; see --host-column");
        }
        return TW_OK;
    }
    char digits[16];
    snprintf(digits, sizeof digits, "%d", number);
    buffer_clear(&r->gpu);
    buffer_printf(&r->gpu, "%.*s GPU %s%s%.*s", SLICE_ARG(place), number < 0 ? e->gpu.data : digits,
                  e->provider.size > 0 ? " at " : "", SLICE_ARG(e->provider));
    e->gpu = buffer_slice(&r->gpu);
    return r->gpu.failed ? fail_memory(error) : TW_OK;
}

static void judge_row(table_reader *r, run_input *e)
{
    fleet *f = r->fleet;
    slice status = text_of(r, COLUMN_STATUS);
    if (status.size > 0 &&
        !status_read(table_heading(r->table, COLUMN_STATUS), status, &e->state)) {
        fleet_warn_here(
            f, "status",
            "Statuses that are not understood, which `accept` does not count as a pass");
        e->state = f->options.metrics_optional ? RUN_DOUBTFUL : RUN_VALID;
    } else if (e->state == RUN_DOUBTFUL) {
        fleet_warn_here(
            f, "flagged",
            "Rows of runs that did not finish, left out unless you give --keep-flagged");
    }
    e->state = e->state == RUN_DOUBTFUL && f->options.keep_flagged ? RUN_VALID : e->state;
    for (size_t i = 0; i < HEALTH_COLUMNS; i++) {
        e->health |= health_cell_is_set(text_of(r, COLUMN_COUNT + i))
                         ? HEALTH_BIT(health_columns[i].kind)
                         : 0;
    }
    /* That is how nvidia-smi shows a GPU that no longer answers. */
    for (size_t i = 0; i < r->count; i++) {
        slice text = text_of(r, i);
        if (text_matches(text, "[GPU is lost]") || text_matches(text, "[Unknown Error]") ||
            text_matches(text, "[GPU requires reset]") || text_matches(text, "ERR!") ||
            slice_starts_with(text, slice_of("Unable to determine the device handle"))) {
            e->state = RUN_FAILED;
            status = text;
        }
    }
    if (e->state >= RUN_FAILED) {
        fleet_warn_here(f, "failed", "Failed runs, which give no figures");
        e->cause = (slice){status.data, MIN(status.size, CAUSE_MAX_BYTES)};
    }
}

/* Warns of what is wrong with the row as a whole, and returns whether it counts. */
static bool admit(table_reader *r, run_input *e)
{
    fleet *f = r->fleet;
    if (table_row_is_cut_off(r->table)) {
        fleet_warn_unread(f, "cut_off", "Last lines that are cut off, left out");
        return false;
    }
    if (!runs_include(f, e)) {
        return false;
    }
    if (e->gpu.size == 0) {
        fleet_warn_unread(f, "missing_gpu", "Rows that name no GPU, left out");
        return false;
    }
    if (runs_seen_before(f, table_row_digest(r->table) + cell_digest(e->host))) {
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
    TRY(name_gpu(r, &e, error));
    judge_row(r, &e);
    tw_status status = runs_add(f, &e, error);
    for (size_t i = r->first_metric; status == TW_OK && i < r->count; i++) {
        double value = 0;
        if (r->columns[i].names && e.state == RUN_VALID) {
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
    return fleet_read_dialect(f, file, &(table_dialect){0}, error);
}

tw_status fleet_read_dialect(fleet *f, FILE *file, const table_dialect *dialect, tw_error *error)
{
    table_reader r = {f, dialect};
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
    buffer_free(&r.gpu);
    json_decref(r.settings);
    return status;
}
