#include "measure/doctor/doctor.h"
#include "cli/doctor_report.h"
#include "cli/recording.h"

#include <limits.h>
#include <strings.h>

#define SECONDS_MAX 600
#define STEP_MAX_S 60
#define TIMEOUT_MAX_S 10000000
#define SLOWEST_BYTES_PER_S 1e7

static doctor_options options = {.root = ""};

static void parse_root(struct argp_state *state, char *text, const cli_option *o)
{
    static char root[PATH_MAX];
    if (!realpath(text, root) || strlen(root) >= PATH_MAX / 2) {
        argp_error(state, "--root: there is no folder \"%s\"", text);
    }
    options.root = strcmp(root, "/") == 0 ? "" : root;
}

static void parse_bytes(struct argp_state *state, char *text, const cli_option *o)
{
    options.bytes = parse_size(state, text);
    if (options.bytes < MIB || options.bytes > 1024 * GIB) {
        argp_error(state, "--bytes takes from 1MiB to 1TiB");
    }
}

static void parse_preset(struct argp_state *state, char *text, const cli_option *o)
{
    const char *names[PRESET_COUNT + 1] = {0};
    for (size_t i = 0; i < PRESET_COUNT; i++) {
        names[i] = training_presets[i].name;
    }
    options.preset = &training_presets[parse_word(state, text, o, names)];
}

/* Any option of the benchmark turns it on. */
static void settle(struct argp_state *state)
{
    options.bench |= options.dataset || options.preset || options.bytes || options.seconds > 0 ||
                     options.step_s > 0;
    options.bytes = options.bytes ? options.bytes : GIB;
    options.seconds = options.seconds > 0 ? options.seconds : 1;
    options.step_s = options.step_s > 0 ? options.step_s : 0.064;
    if (options.timeout_s == 0) {
        double bench_s = 200 * options.seconds + 10 * options.step_s +
                         (double)options.bytes / SLOWEST_BYTES_PER_S;
        options.timeout_s = (int)(120 + (options.bench ? bench_s : 0));
    }
}

static int judge(const json_t *record)
{
    const char *status = member_text(record, "status");
    const char *verdict = member_text(json_object_get(record, "details"), "verdict");
    if (strcmp(status, "ok") != 0) {
        return strcmp(status, "failed") == 0 ? EXIT_FAILURE : EXIT_UNDECIDED;
    }
    if (strcmp(verdict, VERDICT_DIRECT) == 0 ||
        (options.device && strcasecmp(options.device, "cpu") == 0)) {
        return EXIT_SUCCESS;
    }
    return strcmp(verdict, VERDICT_INDIRECT) == 0 ? EXIT_FAILURE : EXIT_UNDECIDED;
}

static int run_doctor(const arguments *given)
{
    int status = recording_check(given);
    if (status != EXIT_SUCCESS) {
        return status;
    }
    options.address = given->word_count > 0 ? given->words[0] : ".";
    options.store = given->store;
    task *t = progress_start(NULL);
    json_t *record = NULL;
    tw_error error;
    if (doctor_run(&options, recording_origin(), t, &record, &error) != TW_OK) {
        cli_say(error.message);
        bool mistaken = error.status == TW_INVALID || error.status == TW_NOT_FOUND;
        return recording_exit(t, mistaken ? EXIT_USAGE : EXIT_UNDECIDED);
    }
    json_t *records = json_pack("[o]", record);
    status = recording_write(given, records);
    status = status == EXIT_SUCCESS ? judge(record) : status;
    if (given->json) {
        cli_print_json(json_pack("{sO}", "records", records));
    } else {
        doctor_print(record);
    }
    json_decref(records);
    return recording_exit(t, status);
}

static const cli_option option_list[] = {
    {"device", "DEVICE", "cuda:N or cpu (default: every GPU)", option_text, &options.device},
    {"root", "FOLDER", "Read proc, sys, dev and etc under this folder", parse_root},
    {"timeout", "S", "Give up after this long (default: 120, more with --bench)", option_seconds,
     &options.timeout_s, .high = TIMEOUT_MAX_S},
    {"bench", NULL, "Also measure every path, on the first GPU", option_flag, &options.bench},
    {"dataset", NULL, "Measure with the data at PATH, and write nothing", option_flag,
     &options.dataset},
    {"preset", "NAME", "Say how many GPUs this storage feeds in unet3d, resnet50 or cosmoflow",
     parse_preset},
    {"bytes", "SIZE", "Measure with this much data (default: 1GiB)", parse_bytes},
    {"seconds", "S", "Measure each case for up to this long (default: 1)", option_seconds,
     &options.seconds, .high = SECONDS_MAX},
    {"step-time", "S", "Measure training with steps of this length (default: 0.064)",
     option_seconds, &options.step_s, .high = STEP_MAX_S},
    {0},
};

const command doctor_command = {
    "doctor",
    "Say whether data can reach the GPU directly, and what to fix",
    "[PATH]",
    "PATH is a folder, a file, or a tw:// or s3:// address, and the working folder by default. The "
    "exit status is 0 if the path is direct, 1 if it is not, and 3 if that is unknown.\n\n"
    "Example:\n  tensorwell doctor /mnt/data\n  tensorwell doctor /mnt/data/train --bench "
    "--dataset",
    0,
    1,
    .run = run_doctor,
    .options = {option_list, settle, &recording_options},
};
