#include "base/text.h"
#include "cli/recording.h"
#include "measure/mark/node.h"
#include "measure/mark/tests.h"

#define SECONDS_MAX 600
#define BURN_MAX_S (7 * 86400)
#define MEMORY_TEST_S 60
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

static void parse_burn(struct argp_state *state, char *text, const cli_option *o)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"", 1}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}};
    char *unit = NULL;
    double value = strtod(text, &unit);
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        options.burn_s = value * units[i].seconds;
        if (text_matches(text_trim(slice_of(unit)), units[i].name) && options.burn_s > 0 &&
            options.burn_s <= BURN_MAX_S) {
            return;
        }
    }
    argp_error(state, "\"%s\" is not a time like 30s, 5min or 2h, up to 7 days", text);
}

static void settle(struct argp_state *state)
{
    if (options.timeout_s == 0) {
        /* About twice what the longest warm-ups and the repeats take. */
        options.timeout_s = 30 + 6 * options.seconds * (10 + options.repeats) +
                            1.5 * options.burn_s + (options.memory ? MEMORY_TEST_S : 0);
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
        const char *cause = member_text(details, "missing");
        printf("  %-16s not measured%s%s\n", test->name, cause[0] ? ": " : "", cause);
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
    if (json_object_get(details, "passes")) {
        printf("  %16s no wrong bit in %.0f passes over %.1f GiB\n", "",
               member_number(details, "passes"), member_number(details, "bytes") / GIB);
    }
}

static void print_gpu(const json_t *record, const gpu_identity *identity)
{
    printf("cuda:%u  %s%s%s  %s\n", identity->ordinal, identity->model,
           identity->mig[0] ? " MIG " : "", identity->mig, identity->uuid);
    for (size_t i = 0; i < MARK_TEST_COUNT; i++) {
        if (mark_test_runs(&mark_tests[i], &options)) {
            print_test(record, &mark_tests[i]);
        }
    }
    const json_t *peer = record_get(record, "metrics", "peer_gb_per_s");
    if (peer) {
        printf("  %-16s %7.1f GB/s    in its slowest pair\n", "GPU to GPU",
               json_number_value(peer));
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
    for (const gpu_identity *identity = found.items; identity < found.items + found.count;
         identity++) {
        cli_note("measuring cuda:%u, %s", identity->ordinal, identity->model);
    }
    json_t *records = mark_node(&found, &options, recording_origin(), t);
    for (unsigned i = 0; i < found.count; i++) {
        const json_t *record = json_array_get(records, i);
        if (record && !given->json) {
            print_gpu(record, &found.items[i]);
        }
        if (record || !t->cancelled) {
            status = worse(status, judge(record, &found.items[i]));
        }
    }
    status = worse(status, recording_write(given, records));
    if (given->json) {
        cli_print_json(json_pack("{sO}", "records", records));
    }
    json_decref(records);
    return recording_exit(t, status);
}

static const cli_option option_list[] = {
    {"device", "cuda:N", "One GPU (default: all at once)", parse_device, &device},
    {"one-at-a-time", NULL, "Measure the GPUs in turn, with the others idle", option_flag,
     &options.one_at_a_time},
    {"burn", "DURATION", "Hold full power this long, such as 5min, and compare every result",
     parse_burn},
    {"memory", NULL, "Test all free memory", option_flag, &options.memory},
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
    "It takes under a minute, and changes no setting. The exit status is 1 if a result "
    "is wrong, and 3 if something could not be measured.\n\n"
    "Example:\n  tensorwell mark --provider acme --price-per-hour 2.50 -o marks.jsonl",
    0,
    0,
    .run = run_mark,
    .options = {option_list, settle, &recording_options},
};
