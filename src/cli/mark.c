#include "measure/mark/mark.h"
#include "cli/recording.h"
#include "measure/gpus.h"
#include "measure/mark/tests.h"

#define SECONDS_MAX 600
#define TIMEOUT_MAX_S 10000000
#define COPY_MAX_BYTES (16 * GIB)

static mark_options options = {.side = 16384, .copy_bytes = GIB, .repeats = 5, .seconds = 1};
static const char *device;

static void parse_device(struct argp_state *state, char *text, const cli_option *o)
{
    if (strncasecmp(text, "cuda", strlen("cuda")) != 0) {
        argp_error(state, "the device is \"%s\"; expected cuda or cuda:N", text);
    }
    option_text(state, text, o);
}

static void parse_copy_size(struct argp_state *state, char *text, const cli_option *o)
{
    options.copy_bytes = align_down(parse_size(state, text), sizeof(uint64_t));
    if (options.copy_bytes < MIB || options.copy_bytes > COPY_MAX_BYTES) {
        argp_error(state, "a copy must have from 1MiB to 16GiB");
    }
}

static void settle(struct argp_state *state)
{
    if (options.timeout_s == 0) {
        /* About twice what the longest warm-ups and the repeats take. */
        options.timeout_s = 30 + 6 * options.seconds * (10 + options.repeats);
    }
}

/* Prints the mean of one reading or several, or a question mark. */
static void print_sensor(const json_t *readings, const char *name, const char *unit)
{
    const json_t *values = json_object_get(readings, name);
    double sum = json_number_value(values);
    size_t count = json_is_number(values);
    for (size_t i = 0; i < json_array_size(values); i++) {
        sum += json_number_value(json_array_get(values, i));
        count += json_is_number(json_array_get(values, i));
    }
    if (count > 0) {
        printf(" %5.0f %s", sum / (double)count, unit);
    } else {
        printf(" %5s %s", "?", unit);
    }
}

static void print_test(const json_t *record, const mark_test *test)
{
    const json_t *rate = record_get(record, "metrics", test->metric);
    const json_t *tests = record_get(record, "details", "tests");
    const json_t *details = json_object_get(tests, test->metric);
    if (!rate) {
        printf("  %-16s not measured\n", test->name);
        return;
    }
    const json_t *range = json_object_get(details, "range");
    const json_t *sensors = json_object_get(details, "sensors");
    printf("  %-16s %7.1f %-6s", test->name, json_number_value(rate), test->unit);
    if (json_is_number(range)) {
        printf("  repeats within %4.1f%%", 100 * json_number_value(range));
    }
    print_sensor(sensors, "sm_mhz", "MHz");
    print_sensor(sensors, "power_w", "W");
    print_sensor(sensors, "temperature_c", "°C");
    putchar('\n');
}

static void print_gpu(const json_t *record, const gpu_identity *identity)
{
    printf("cuda:%u  %s%s%s  %s\n", identity->ordinal, identity->model,
           identity->mig[0] ? " MIG " : "", identity->mig, identity->uuid);
    for (size_t i = 0; i < MARK_TEST_COUNT; i++) {
        print_test(record, &mark_tests[i]);
    }
    recording_print_notes(record, "  note: ");
    fflush(stdout);
}

/* A failure outranks a gap. */
static int worse(int a, int b)
{
    return a == EXIT_FAILURE || b == EXIT_FAILURE ? EXIT_FAILURE : MAX(a, b);
}

static int judge(const json_t *record, const gpu_identity *identity)
{
    const char *status = member_text(record, "status");
    if (strcmp(status, "ok") == 0) {
        return EXIT_SUCCESS;
    }
    bool failed = strcmp(status, "failed") == 0;
    if (record) {
        cli_note("cuda:%u %s; its notes say why", identity->ordinal,
                 failed ? "gives wrong results" : "was not measured in full");
    } else {
        cli_say("out of memory");
    }
    return failed ? EXIT_FAILURE : EXIT_UNDECIDED;
}

static int run_mark(const arguments *given)
{
    static gpu_list found;
    int status = recording_check(given);
    if (status != EXIT_SUCCESS) {
        return status;
    }
    tw_error error;
    task *t = progress_start(NULL);
    if (gpus_find(device, options.timeout_s, t, &found, &error) != TW_OK) {
        cli_say(error.message);
        return recording_exit(t, error.status == TW_INVALID ? EXIT_USAGE : EXIT_UNDECIDED);
    }
    json_t *records = json_array();
    for (const gpu_identity *identity = found.items;
         identity < found.items + found.count && !t->cancelled; identity++) {
        cli_note("measuring cuda:%u, %s", identity->ordinal, identity->model);
        json_t *record = mark_gpu(identity, &options, recording_origin(), t);
        if (record && !given->json) {
            print_gpu(record, identity);
        }
        status = worse(status, judge(record, identity));
        json_array_append_new(records, record);
    }
    status = worse(status, recording_write(given, records));
    if (given->json) {
        cli_print_json(json_pack("{sO}", "records", records));
    }
    json_decref(records);
    return recording_exit(t, status);
}

static const cli_option option_list[] = {
    {"device", "cuda:N", "One GPU (default: each in turn)", parse_device, &device},
    {"size", "N", "The side of the matrices (default: 16384)", option_count, &options.side,
     MARK_SIDE_MIN, MARK_SIDE_MAX},
    {"copy-size", "SIZE", "The bytes of a copy (default: 1GiB)", parse_copy_size},
    {"repeats", "N", "Of each test, after its warm-up (default: 5)", option_count, &options.repeats,
     1, MARK_REPEATS_MAX},
    {"seconds", "S", "Of one repeat of a product; a copy's takes a quarter (default: 1)",
     option_seconds, &options.seconds, .high = SECONDS_MAX},
    {"timeout", "S", "Give up on a GPU after this long (default: 120, or more for more work)",
     option_seconds, &options.timeout_s, .high = TIMEOUT_MAX_S},
    {0},
};

const command mark_command = {
    "mark",
    "Measure each GPU's sustained arithmetic and copy rates",
    NULL,
    "It takes about half a minute a GPU, and changes no setting. The exit status is 1 if a result "
    "is wrong, and 3 if something could not be measured.\n\n"
    "Example:\n  tensorwell mark --provider acme --price-per-hour 2.50 -o marks.jsonl",
    0,
    0,
    .run = run_mark,
    .options = {option_list, settle, &recording_options},
};
