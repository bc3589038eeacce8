#include "base/clock.h"
#include "base/text.h"
#include "cli/cli.h"
#include "transfer/engine.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#define POLL_MS 100
#define STEP_MAX_S 3600

enum {
    OPTION_DEVICE = 0x200,
    OPTION_BATCH_SIZE,
    OPTION_PATH,
    OPTION_SHUFFLE,
    OPTION_SEED,
    OPTION_EPOCHS,
    OPTION_STEP_TIME,
    OPTION_MEMORY_BUDGET,
};

static tw_transfer_options transfer = {.struct_size = sizeof transfer};
static tw_loader_options options = {.struct_size = sizeof options, .transfer = &transfer};
static uint64_t epochs = 1;
static double step_s;

static uint64_t parse_count(struct argp_state *state, const char *text, uint64_t low, uint64_t high)
{
    char *end = NULL;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (errno || end == text || *end || strchr(text, '-') || value < low || value > high) {
        argp_error(state, "\"%s\" is not a whole number from %" PRIu64 " to %" PRIu64, text, low,
                   high);
    }
    return value;
}

static uint64_t parse_size(struct argp_state *state, const char *text)
{
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"", 1},      {"M", MIB},  {"MiB", MIB},      {"MB", 1e6},         {"G", GIB},
                 {"GiB", GIB}, {"GB", 1e9}, {"T", 1024 * GIB}, {"TiB", 1024 * GIB}, {"TB", 1e12}};
    char *unit = NULL;
    double value = strtod(text, &unit);
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        double bytes = value * units[i].bytes;
        if (strcasecmp(unit + (*unit == ' '), units[i].name) == 0 && bytes >= 1 && bytes < 1e18) {
            return (uint64_t)bytes;
        }
    }
    argp_error(state, "\"%s\" is not a size like 512MiB or 8GB", text);
    return 0;
}

static tw_shuffle parse_shuffle(struct argp_state *state, const char *text)
{
    static const char *const names[] = {"exact", "blocks", "none"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcasecmp(text, names[i]) == 0) {
            return (tw_shuffle)i;
        }
    }
    argp_error(state, "the shuffle is \"%s\"; expected exact, blocks or none", text);
    return TW_SHUFFLE_EXACT;
}

static error_t parse_feed(int key, char *text, struct argp_state *state)
{
    tw_error error;
    char *end = NULL;
    switch (key) {
    case OPTION_DEVICE:
        transfer.device = text;
        return 0;
    case OPTION_BATCH_SIZE:
        options.batch_size = (uint32_t)parse_count(state, text, 1, UINT32_MAX);
        return 0;
    case OPTION_PATH:
        if (path_parse(text, &transfer.path, &error) != TW_OK) {
            argp_error(state, "%s", error.message);
        }
        return 0;
    case OPTION_SHUFFLE:
        options.shuffle = parse_shuffle(state, text);
        return 0;
    case OPTION_SEED:
        options.seed = parse_count(state, text, 0, UINT64_MAX);
        return 0;
    case OPTION_EPOCHS:
        epochs = parse_count(state, text, 1, UINT32_MAX);
        return 0;
    case OPTION_STEP_TIME:
        step_s = strtod(text, &end);
        if (end == text || *end || !(step_s >= 0 && step_s <= STEP_MAX_S)) {
            argp_error(state, "\"%s\" is not a number of seconds up to %d", text, STEP_MAX_S);
        }
        return 0;
    case OPTION_MEMORY_BUDGET:
        transfer.memory_budget_bytes = parse_size(state, text);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const char *default_device(void)
{
    const gpu *g = NULL;
    if (transfer.path != TW_PATH_AUTO) {
        return transfer.path == TW_PATH_HOST ? "cpu" : "cuda";
    }
    if (gpu_open("cuda", &g, NULL) == TW_OK) {
        return "cuda";
    }
    cli_say("no GPU can be used, so batches go to host memory; `--device cuda` says why");
    return "cpu";
}

static void emulate_step(const task *t)
{
    int64_t end_ns = monotonic_ns() + (int64_t)(step_s * NS_PER_S);
    for (int64_t left_ns = 0; !t->cancelled && (left_ns = end_ns - monotonic_ns()) > 0;) {
        sleep_ns(left_ns);
    }
}

static tw_status run_epoch(tw_loader *loader, uint64_t epoch, task *t, tw_error *error)
{
    tw_loader_start(loader, epoch);
    for (;;) {
        tw_batch *batch = NULL;
        TRY(task_check(t, error));
        tw_status status = tw_loader_next(loader, NULL, POLL_MS, &batch, error);
        if (batch) {
            t->objects += tw_batch_get(batch)->count;
            t->bytes += tw_batch_get(batch)->bytes;
            emulate_step(t);
            tw_batch_release(batch);
        } else if (status != TW_TIMEOUT) {
            return status;
        }
    }
}

static void report(tw_loader *loader, bool json)
{
    tw_loader_stats s = {.struct_size = sizeof s};
    tw_transfer_stats moved = {.struct_size = sizeof moved};
    tw_loader_get_stats(loader, &s, &moved);
    char reason[4 * sizeof moved.fallback_reason];
    text_printable(slice_of(moved.fallback_reason), reason, sizeof reason);
    const struct {
        const char *name;
        uint64_t bytes;
    } paths[] = {{"mapped", moved.mapped_bytes},
                 {"staged", moved.staged_bytes},
                 {"gds", moved.gds_bytes},
                 {"gds-compat", moved.gds_compat_bytes},
                 {"host", moved.host_bytes}};
    if (json) {
        json_t *by_path = json_object();
        for (size_t i = 0; i < COUNT_OF(paths); i++) {
            json_object_set_new(by_path, paths[i].name, json_integer((json_int_t)paths[i].bytes));
        }
        cli_print_json(json_pack(
            "{ss sI sI sI sf sf sf sf sf so sI sI ss?}", "device", transfer.device, "samples",
            (json_int_t)s.samples, "batches", (json_int_t)s.batches, "bytes", (json_int_t)s.bytes,
            "seconds", s.seconds, "samples_per_second", s.samples_per_second, "cpu_seconds",
            s.cpu_seconds, "wait_seconds", s.wait_seconds, "wait_share", s.wait_share, "paths",
            by_path, "pinned_peak_bytes", (json_int_t)moved.pinned_peak_bytes, "fallbacks",
            (json_int_t)moved.fallbacks, "fallback_reason", reason[0] ? reason : NULL));
        return;
    }
    char size[SIZE_TEXT_BYTES];
    printf("device      %s\n", transfer.device);
    printf("samples     %" PRIu64 " in %" PRIu64 " batches, %s\n", s.samples, s.batches,
           cli_size(s.bytes, size));
    printf("rate        %.0f samples/s, %.2f GB/s\n", s.samples_per_second,
           s.seconds > 0 ? (double)s.bytes / s.seconds / 1e9 : 0);
    printf("time        %.3f s, %.1f%% of it waiting\n", s.seconds, 100 * s.wait_share);
    printf("CPU         %.3f s\n", s.cpu_seconds);
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        if (paths[i].bytes > 0) {
            printf("path        %s, %s\n", paths[i].name, cli_size(paths[i].bytes, size));
        }
    }
    if (moved.fallbacks > 0) {
        printf("fallbacks   %" PRIu64 ", the latest: %s\n", moved.fallbacks, reason);
    }
}

static int run_feed(const arguments *given)
{
    tw_error error;
    tw_loader *loader = NULL;
    transfer.store = given->store;
    transfer.device = transfer.device ? transfer.device : default_device();
    if (tw_loader_open(given->words[0], &options, &loader, &error) != TW_OK) {
        return cli_fail(&error);
    }
    task *t = progress_start("samples");
    tw_status status = TW_OK;
    for (uint64_t epoch = 0; status == TW_OK && epoch < epochs; epoch++) {
        status = run_epoch(loader, epoch, t, &error);
    }
    progress_stop();
    if (status == TW_OK || status == TW_CANCELLED) {
        report(loader, given->json);
    }
    int exit_status = status == TW_OK ? EXIT_SUCCESS : cli_fail(&error);
    tw_loader_close(loader);
    return exit_status;
}

static const struct argp_option feed_options[] = {
    {"device", OPTION_DEVICE, "DEVICE", 0, "cuda, cuda:N or cpu (default: a GPU if there is one)",
     0},
    {"batch-size", OPTION_BATCH_SIZE, "N", 0, "Samples in a batch (default: 256)", 0},
    {"path", OPTION_PATH, "PATH", 0, "auto (the default), mapped, staged, gds or host", 0},
    {"shuffle", OPTION_SHUFFLE, "HOW", 0,
     "exact (the default), blocks for data that is cold or larger than memory, or none", 0},
    {"seed", OPTION_SEED, "N", 0, "The shuffle's seed (default: 0)", 0},
    {"epochs", OPTION_EPOCHS, "N", 0, "Passes over the data (default: 1)", 0},
    {"step-time", OPTION_STEP_TIME, "SECONDS", 0,
     "Hold each batch this long, as a training step would", 0},
    {"memory-budget", OPTION_MEMORY_BUDGET, "SIZE", 0,
     "The most to pin and buffer, like 8GiB (default: half of the memory)", 0},
    {0},
};

const command feed_command = {
    "feed",
    "Stream batches as a training run would, and report the rate",
    "URL",
    "URL is tw://BUCKET/PREFIX/ or a folder.\n\n"
    "Example:\n  tensorwell feed tw://photos/train/ --batch-size 1024 --step-time 0.05",
    1,
    1,
    &(const struct argp){feed_options, .parser = parse_feed},
    run_feed,
};
