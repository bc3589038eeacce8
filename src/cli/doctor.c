#include "measure/doctor.h"
#include "cli/doctor_report.h"
#include "cli/parse.h"
#include "cli/recording.h"

#include <limits.h>
#include <stdlib.h>
#include <strings.h>

#define SECONDS_MAX 600
#define STEP_MAX_S 60
#define TIMEOUT_MAX_S 10000000
#define SLOWEST_BYTES_PER_S 1e7

enum {
    OPTION_DEVICE = 0x200,
    OPTION_ROOT,
    OPTION_TIMEOUT,
    OPTION_BENCH,
    OPTION_DATASET,
    OPTION_BYTES,
    OPTION_SECONDS,
    OPTION_STEP_TIME,
};

static doctor_options options = {.root = "", .bytes = GIB, .seconds = 1, .step_s = 0.064};

static const char *parse_root(struct argp_state *state, const char *text)
{
    static char root[PATH_MAX];
    if (!realpath(text, root) || strlen(root) >= PATH_MAX / 2) {
        argp_error(state, "--root: there is no folder \"%s\"", text);
    }
    return strcmp(root, "/") == 0 ? "" : root;
}

static error_t parse_doctor(int key, char *text, struct argp_state *state)
{
    options.bench |= key >= OPTION_BENCH && key <= OPTION_STEP_TIME;
    switch (key) {
    case OPTION_DEVICE:
        options.device = text;
        return 0;
    case OPTION_ROOT:
        options.root = parse_root(state, text);
        return 0;
    case OPTION_TIMEOUT:
        options.timeout_s = parse_seconds(state, text, TIMEOUT_MAX_S);
        return 0;
    case OPTION_BENCH:
        return 0;
    case OPTION_DATASET:
        options.dataset = true;
        return 0;
    case OPTION_BYTES:
        options.bytes = parse_size(state, text);
        if (options.bytes < MIB || options.bytes > 1024 * GIB) {
            argp_error(state, "--bytes takes from 1MiB to 1TiB");
        }
        return 0;
    case OPTION_SECONDS:
        options.seconds = parse_seconds(state, text, SECONDS_MAX);
        return 0;
    case OPTION_STEP_TIME:
        options.step_s = parse_seconds(state, text, STEP_MAX_S);
        return 0;
    case ARGP_KEY_SUCCESS:
        if (options.timeout_s == 0) {
            double bench_s = 200 * options.seconds + 10 * options.step_s +
                             (double)options.bytes / SLOWEST_BYTES_PER_S;
            options.timeout_s = (int)(120 + (options.bench ? bench_s : 0));
        }
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static int judge(const json_t *record)
{
    const char *status = json_string_value(json_object_get(record, "status"));
    const char *verdict =
        json_string_value(json_object_get(json_object_get(record, "details"), "verdict"));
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

static const struct argp_option doctor_option_list[] = {
    {"device", OPTION_DEVICE, "DEVICE", 0, "cuda:N or cpu (default: every card)", 0},
    {"root", OPTION_ROOT, "FOLDER", 0, "Read proc, sys, dev and etc under this folder", 0},
    {"timeout", OPTION_TIMEOUT, "S", 0, "Give up after this long (default: 120, more with --bench)",
     0},
    {"bench", OPTION_BENCH, NULL, 0, "Also measure every path, on the first card", 0},
    {"dataset", OPTION_DATASET, NULL, 0, "Measure with the data at PATH, and write nothing", 0},
    {"bytes", OPTION_BYTES, "SIZE", 0, "Measure with this much data (default: 1GiB)", 0},
    {"seconds", OPTION_SECONDS, "S", 0, "Measure each case for up to this long (default: 1)", 0},
    {"step-time", OPTION_STEP_TIME, "S", 0,
     "Measure training with steps of this length (default: 0.064)", 0},
    {0},
};

const command doctor_command = {
    "doctor",
    "Say whether data can reach the GPU directly, and what to fix",
    "[PATH]",
    "PATH is a folder, a file, or a tw:// or s3:// address, and the working folder by default. The "
    "exit "
    "status is 0 if the path is direct, 1 if it is not, and 3 if that is unknown.\n\n"
    "Example:\n  tensorwell doctor /mnt/data\n  tensorwell doctor /mnt/data/train --bench "
    "--dataset",
    0,
    1,
    &(const struct argp){doctor_option_list, .parser = parse_doctor, .children = recording_options},
    run_doctor,
};
