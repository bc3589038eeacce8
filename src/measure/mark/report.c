#include "measure/mark/report.h"

#include <inttypes.h>
#include <math.h>

#define NOISY_RANGE 0.05
#define OTHERS_MEMORY_MIB 256 /* less than any context takes */

static const char *const sensor_names[SENSOR_COUNT] = {
    [SENSOR_SM_MHZ] = "sm_mhz",
    [SENSOR_MEMORY_MHZ] = "memory_mhz",
    [SENSOR_POWER_W] = "power_w",
    [SENSOR_TEMPERATURE_C] = "temperature_c",
    [SENSOR_THROTTLE] = "throttle_bits",
    [SENSOR_PCIE_GENERATION] = "pcie_generation",
    [SENSOR_PCIE_LANES] = "pcie_lanes",
    [SENSOR_PROCESSES] = "processes",
    [SENSOR_SM_MAX_MHZ] = "sm_max_mhz",
    [SENSOR_POWER_LIMIT_W] = "power_limit_w",
    [SENSOR_POWER_DEFAULT_LIMIT_W] = "power_default_limit_w",
    [SENSOR_PCIE_MAX_GENERATION] = "pcie_max_generation",
    [SENSOR_PCIE_MAX_LANES] = "pcie_max_lanes",
    [SENSOR_MEMORY_USED_MIB] = "memory_used_mib",
    [SENSOR_ECC_ENABLED] = "ecc_enabled",
    [SENSOR_ECC_CORRECTED] = "ecc_corrected",
    [SENSOR_ECC_UNCORRECTED] = "ecc_uncorrected",
    [SENSOR_ROWS_REMAPPED_CORRECTED] = "rows_remapped_corrected",
    [SENSOR_ROWS_REMAPPED_UNCORRECTED] = "rows_remapped_uncorrected",
    [SENSOR_REMAP_PENDING] = "remap_pending",
    [SENSOR_REMAP_FAILED] = "remap_failed",
};

/* By bit. */
static const char *const throttle_names[] = {
    "idle",       "clock_setting", "power_cap",        "hardware",
    "sync_boost", "thermal",       "hardware_thermal", "power_brake",
};

static json_t *sensor_value(int64_t value)
{
    return value == SENSOR_UNKNOWN ? json_null() : json_integer(value);
}

static json_t *describe_reading(const gpu_reading *reading)
{
    json_t *all = json_object();
    for (size_t i = 0; i < SENSOR_COUNT; i++) {
        json_object_set_new(all, sensor_names[i], sensor_value(reading->values[i]));
    }
    return all;
}

/* Each sensor's highest reading; for the throttle, every reason that was seen. */
static void add_peaks(gpu_reading *peaks, const buffer *readings)
{
    for (size_t i = 0; i < BUFFER_COUNT(*readings, gpu_reading); i++) {
        const int64_t *values = BUFFER_ITEMS(*readings, gpu_reading)[i].values;
        for (size_t s = 0; s < SENSOR_QUICK_COUNT; s++) {
            int64_t *peak = &peaks->values[s];
            *peak = s == SENSOR_THROTTLE && MIN(*peak, values[s]) >= 0 ? *peak | values[s]
                                                                       : MAX(*peak, values[s]);
        }
    }
}

static json_t *describe_throttle(int64_t bits)
{
    json_t *reasons = bits == SENSOR_UNKNOWN ? json_null() : json_array();
    for (size_t i = 0; bits > 0 && i < COUNT_OF(throttle_names); i++) {
        if (bits >> i & 1) {
            json_array_append_new(reasons, json_string(throttle_names[i]));
        }
    }
    return reasons;
}

static json_t *describe_readings(const buffer *readings)
{
    json_t *all = json_object();
    for (size_t s = 0; s < SENSOR_QUICK_COUNT; s++) {
        json_t *values = json_array();
        for (size_t i = 0; i < BUFFER_COUNT(*readings, gpu_reading); i++) {
            int64_t value = BUFFER_ITEMS(*readings, gpu_reading)[i].values[s];
            json_array_append_new(values, sensor_value(value));
        }
        json_object_set_new(all, sensor_names[s], values);
    }
    return all;
}

static json_t *describe_rates(const buffer *samples)
{
    json_t *rates = json_array();
    for (size_t i = 0; i < BUFFER_COUNT(*samples, mark_sample); i++) {
        mark_sample s = BUFFER_ITEMS(*samples, mark_sample)[i];
        json_array_append_new(rates, json_real(s.work / s.seconds));
    }
    return rates;
}

/* A rate becomes a metric only once its result is verified. */
static void report_figure(json_t *record, json_t *details, const mark_test *test,
                          const mark_result *result)
{
    size_t count = BUFFER_COUNT(result->samples, mark_sample);
    mark_sample total = {0};
    double low = INFINITY;
    double high = 0;
    for (size_t i = 0; i < count; i++) {
        mark_sample s = BUFFER_ITEMS(result->samples, mark_sample)[i];
        total = (mark_sample){total.work + s.work, total.seconds + s.seconds};
        low = fmin(low, s.work / s.seconds);
        high = fmax(high, s.work / s.seconds);
    }
    double rate = total.work / total.seconds;
    double range = (high - low) / rate;
    record_put(record, "metrics", test->metric, json_real(rate));
    record_put(record, "samples", test->metric, describe_rates(&result->samples));
    json_object_set_new(details, "range", count > 1 ? json_real(range) : json_null());
    if (test->multiplies) {
        json_object_set_new(details, "error_share", json_real(result->worst_error));
    }
    if (range > NOISY_RANGE) {
        record_note(record, "noisy", "%s: the repeats range over %.1f%%.", test->name, 100 * range);
    }
    if (!result->settled) {
        record_note(record, "unsettled", "%s: the rate still moved after the longest warm-up.",
                    test->name);
    }
}

static json_t *finding(json_t *record, const char *word)
{
    json_t *health = record_get(record, "details", "health");
    json_array_append_new(health, json_string(word));
    return record;
}

/* A GPU that lacks it, or a result that cannot be verified, leaves the other tests standing. */
static void report_missing_extra(json_t *record, json_t *details, const mark_test *test,
                                 const tw_error *cause)
{
    json_object_set_new(details, "missing", record_text(cause->message));
    if (cause->status != TW_UNSUPPORTED && cause->status != TW_NO_MEMORY) {
        record_note(cause->status == TW_CORRUPT ? finding(record, "fp8_mismatch") : record, NULL,
                    "%s: %s.", test->name, cause->message);
    }
}

/* Returns whether it gave a figure. */
static bool report_test(json_t *record, json_t *tests, const mark_test *test,
                        const mark_result *result)
{
    json_t *details = json_pack("{so so}", "warm_up", describe_rates(&result->warm_up), "sensors",
                                describe_readings(&result->readings));
    bool measured = result->verified && result->samples.size > 0 && !result->samples.failed;
    if (measured) {
        report_figure(record, details, test, result);
    } else {
        json_object_set_new(details, "unverified", describe_rates(&result->samples));
    }
    json_object_set_new(tests, test->metric, details);
    if (result->passes > 0) {
        json_object_update_new(details,
                               json_pack("{sI sI sI}", "passes", (json_int_t)result->passes,
                                         "bytes", (json_int_t)result->compared_bytes, "mismatches",
                                         (json_int_t)result->mismatches));
    }
    if (result->error.status == TW_OK || result->error.status == TW_CANCELLED) {
        return measured;
    }
    if (test->is_extra) {
        report_missing_extra(record, details, test, &result->error);
    } else {
        record_note(record, result->error.status == TW_CORRUPT ? "wrong_result" : NULL, "%s: %s.",
                    test->name, result->error.message);
    }
    return measured;
}

static void report_load(json_t *record, const int64_t *before, const int64_t *peak)
{
    if (before[SENSOR_PROCESSES] > 0 || peak[SENSOR_PROCESSES] > 1) {
        record_note(record, "other_process", "Another process used the GPU.");
    } else if (before[SENSOR_MEMORY_USED_MIB] > OTHERS_MEMORY_MIB) {
        /* In a container, NVML lists none of the others' processes. */
        record_note(record, "other_process",
                    "Something else held %" PRIu64 " MiB of the GPU's memory at the start.",
                    (uint64_t)before[SENSOR_MEMORY_USED_MIB]);
    }
    int64_t reasons = MAX(peak[SENSOR_THROTTLE], 0);
    if (reasons & (THROTTLE_THERMAL | THROTTLE_HARDWARE_THERMAL)) {
        record_note(finding(record, "hot"), NULL, "The GPU slowed down because of heat.");
    } else if (reasons & (THROTTLE_HARDWARE | THROTTLE_POWER_BRAKE)) {
        record_note(finding(record, "braked"), NULL,
                    "The hardware cut the clocks, as it does when the power supply signals it to.");
    }
    if (reasons & THROTTLE_CLOCK_SETTING) {
        record_note(finding(record, "clocks_set"), NULL, "A clock setting holds the GPU back.");
    }
    int64_t limit_w = before[SENSOR_POWER_LIMIT_W];
    if (limit_w > 0 && limit_w < before[SENSOR_POWER_DEFAULT_LIMIT_W]) {
        record_note(finding(record, "power_lowered"), NULL,
                    "The power limit is %" PRId64 " W, where the GPU's default is %" PRId64 " W.",
                    limit_w, before[SENSOR_POWER_DEFAULT_LIMIT_W]);
    }
    int64_t lanes = peak[SENSOR_PCIE_LANES];
    int64_t generation = peak[SENSOR_PCIE_GENERATION];
    if (MIN(lanes, generation) > 0 && (lanes < before[SENSOR_PCIE_MAX_LANES] ||
                                       generation < before[SENSOR_PCIE_MAX_GENERATION])) {
        record_note(record, NULL,
                    "The link is PCIe %" PRId64 " x%" PRId64 ", and the GPU can do PCIe %" PRId64
                    " x%" PRId64 ". Some instance types are built so.",
                    generation, lanes, before[SENSOR_PCIE_MAX_GENERATION],
                    before[SENSOR_PCIE_MAX_LANES]);
    }
}

/* Returns whether the memory lost data during the run. */
static bool report_memory(json_t *record, const int64_t *before, const int64_t *after)
{
    if (after[SENSOR_ECC_ENABLED] == 0) {
        record_note(finding(record, "ecc_off"), NULL, "ECC is off.");
    }
    int64_t corrected = after[SENSOR_ECC_CORRECTED] - before[SENSOR_ECC_CORRECTED];
    if (before[SENSOR_ECC_CORRECTED] >= 0 && corrected > 0) {
        record_note(finding(record, "ecc_corrected"), NULL,
                    "ECC corrected %" PRId64 " errors during the run.", corrected);
    }
    bool lost = before[SENSOR_ECC_UNCORRECTED] >= 0 &&
                after[SENSOR_ECC_UNCORRECTED] > before[SENSOR_ECC_UNCORRECTED];
    if (after[SENSOR_ECC_UNCORRECTED] > 0) {
        record_note(finding(record, "ecc_uncorrected"), NULL,
                    "The memory had errors that ECC could not correct, %s the run.",
                    lost ? "during" : "before");
    }
    if (after[SENSOR_REMAP_FAILED] > 0) {
        record_note(finding(record, "remap_failed"), NULL,
                    "A bad row of memory could not be remapped. Return the GPU.");
    } else if (after[SENSOR_REMAP_PENDING] > 0) {
        record_note(finding(record, "remap_pending"), NULL,
                    "A bad row of memory waits for a reset of the GPU, to be remapped.");
    }
    return lost;
}

void mark_report(json_t *record, const mark_options *options, const mark_results *results)
{
    record_put(record, "details", "health", json_array());
    json_t *tests = json_object();
    gpu_reading peaks = monitor_read(&(gpu_identity){0}, false);
    bool complete = true;
    bool wrong = false;
    for (size_t i = 0; i < MARK_TEST_COUNT; i++) {
        const mark_test *test = &mark_tests[i];
        if (!mark_test_runs(test, options)) {
            continue;
        }
        complete &= report_test(record, tests, test, &results->tests[i]) || test->is_extra;
        wrong |= results->tests[i].error.status == TW_CORRUPT && !test->is_extra;
        add_peaks(&peaks, &results->tests[i].readings);
    }
    if (results->error.status != TW_OK) {
        record_note(record, NULL, "No test ran: %s.", results->error.message);
    }
    json_object_update_new(
        json_object_get(record, "details"),
        json_pack("{so so so so so so}", "numa_node", sensor_value(results->numa_node),
                  "throttle_reasons", describe_throttle(peaks.values[SENSOR_THROTTLE]), "cublas",
                  results->blas_version ? json_integer(results->blas_version) : json_null(),
                  "before", describe_reading(&results->before), "after",
                  describe_reading(&results->after), "tests", tests));
    report_load(record, results->before.values, peaks.values);
    wrong |= report_memory(record, results->before.values, results->after.values);
    json_object_set_new(record, "status",
                        json_string(wrong      ? "failed"
                                    : complete ? "ok"
                                               : "partial"));
}

/* NVIDIA's catalogue lists these as mostly the fault of the program, or as the end of a process. */
static bool is_of_a_program(uint64_t xid)
{
    return xid == 13 || xid == 31 || xid == 43 || xid == 45;
}

void mark_report_watch(json_t *record, const gpu_watch *w)
{
    json_t *xids = w->xid_count < 0 ? json_null() : json_array();
    bool of_hardware = false;
    for (int64_t i = 0; i < w->xid_count; i++) {
        json_array_append_new(xids, json_integer((json_int_t)w->xids[i]));
        record_note(record, NULL, "The driver reported XID %" PRIu64 ".", w->xids[i]);
        of_hardware |= !is_of_a_program(w->xids[i]);
    }
    if (of_hardware) {
        finding(record, "xid");
    }
    if (w->nvlink_errors > 0) {
        record_note(finding(record, "nvlink_errors"), NULL,
                    "NVLink had %" PRId64 " replays or recoveries during the run.",
                    w->nvlink_errors);
    }
    if (w->pcie_replays > 0) {
        record_note(finding(record, "pcie_replays"), NULL,
                    "PCIe had %" PRId64 " replays during the run.", w->pcie_replays);
    }
    record_put(record, "details", "events",
               json_pack("{so so so}", "xids", xids, "nvlink_errors",
                         sensor_value(w->nvlink_errors), "pcie_replays",
                         sensor_value(w->pcie_replays)));
}
