#include "base/clock.h"
#include "cli/feed_report.h"
#include "cli/parse.h"
#include "transfer/engine.h"

#include <stdlib.h>
#include <strings.h>

#define POLL_MS 100
#define STEP_MAX_S 3600
#define IMAGE_SIDE_MAX 8192

enum {
    OPTION_DEVICE = 0x200,
    OPTION_BATCH_SIZE,
    OPTION_PATH,
    OPTION_SHUFFLE,
    OPTION_SEED,
    OPTION_EPOCHS,
    OPTION_STEP_TIME,
    OPTION_MEMORY_BUDGET,
    OPTION_PRICE,
    OPTION_GLOB,
    OPTION_IMAGES,
};

static tw_transfer_options transfer = {.struct_size = sizeof transfer};
static tw_loader_options options = {.struct_size = sizeof options, .transfer = &transfer};
static uint64_t epochs = 1;
static tw_images_options images = {.struct_size = sizeof images, .train = true};
static double step_s;
static double price_per_hour = -1;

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
        step_s = parse_amount(state, text, "seconds", STEP_MAX_S);
        return 0;
    case OPTION_PRICE:
        price_per_hour = parse_dollars(state, text);
        return 0;
    case OPTION_MEMORY_BUDGET:
        transfer.memory_budget_bytes = parse_size(state, text);
        return 0;
    case OPTION_GLOB:
        options.glob = text;
        return 0;
    case OPTION_IMAGES:
        images.height = (uint32_t)parse_count(state, text, 1, IMAGE_SIDE_MAX);
        options.images = &images;
        return 0;
    case ARGP_KEY_SUCCESS:
        if (price_per_hour >= 0 && step_s == 0) {
            argp_error(state, "a price needs a --step-time, which tells work from waiting");
        }
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const char *default_device(void)
{
    const gpu *g = NULL;
    if (transfer.path != TW_PATH_AUTO && transfer.path != TW_PATH_RDMA) {
        return transfer.path == TW_PATH_HOST ? "cpu" : "cuda";
    }
    if (gpu_open("cuda", &g, NULL) == TW_OK) {
        return "cuda";
    }
    cli_say("no GPU can be used, so batches go to host memory; `--device cuda` says why");
    return "cpu";
}

static void emulate_step(const task *t, feed_steps *steps, bool first)
{
    int64_t start_ns = monotonic_ns();
    int64_t end_ns = start_ns + (int64_t)(step_s * NS_PER_S);
    for (int64_t left_ns = 0; !t->cancelled && (left_ns = end_ns - monotonic_ns()) > 0;) {
        sleep_ns(left_ns);
    }
    end_ns = monotonic_ns();
    steps->compute_ns += end_ns - start_ns;
    steps->total_ns += end_ns - (first ? start_ns : steps->latest_end_ns);
    steps->latest_end_ns = end_ns;
}

static tw_status run_epoch(tw_loader *loader, uint64_t epoch, task *t, feed_steps *steps,
                           tw_error *error)
{
    tw_loader_start(loader, epoch);
    for (bool first = true;;) {
        tw_batch *batch = NULL;
        TRY(task_check(t, error));
        tw_status status = tw_loader_next(loader, NULL, POLL_MS, &batch, error);
        if (batch) {
            t->objects += tw_batch_get(batch)->count;
            t->bytes += tw_batch_get(batch)->bytes;
            if (step_s > 0) {
                emulate_step(t, steps, first);
            }
            first = false;
            tw_batch_release(batch);
        } else if (status != TW_TIMEOUT) {
            return status;
        }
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
    if (tw_loader_warning(loader)) {
        cli_say(tw_loader_warning(loader));
    }
    task *t = progress_start("samples");
    feed_steps steps = {.price_per_hour = price_per_hour};
    tw_status status = TW_OK;
    for (uint64_t epoch = 0; status == TW_OK && epoch < epochs; epoch++) {
        status = run_epoch(loader, epoch, t, &steps, &error);
    }
    progress_stop();
    if (status == TW_OK || status == TW_CANCELLED) {
        feed_report(loader, transfer.device, &steps, given->json);
    }
    int exit_status = status == TW_OK ? EXIT_SUCCESS : cli_fail(&error);
    tw_loader_close(loader);
    return exit_status;
}

static const struct argp_option feed_options[] = {
    {"device", OPTION_DEVICE, "DEVICE", 0, "cuda, cuda:N or cpu (default: a GPU if there is one)",
     0},
    {"batch-size", OPTION_BATCH_SIZE, "N", 0, "Samples in a batch (default: 256)", 0},
    {"path", OPTION_PATH, "PATH", 0, "auto (the default), mapped, staged, gds, rdma or host", 0},
    {"shuffle", OPTION_SHUFFLE, "HOW", 0,
     "exact (the default), blocks for data that is cold or larger than memory, or none", 0},
    {"seed", OPTION_SEED, "N", 0, "The shuffle's seed (default: 0)", 0},
    {"epochs", OPTION_EPOCHS, "N", 0, "Passes over the data (default: 1)", 0},
    {"step-time", OPTION_STEP_TIME, "SECONDS", 0,
     "Hold each batch this long, as a training step would, and report the utilisation", 0},
    {"price-per-hour", OPTION_PRICE, "USD", 0, "The GPU's price, to report what waiting costs", 0},
    {"glob", OPTION_GLOB, "PATTERN", 0, "Take only the keys that match, like '*.jpg'", 0},
    {"images", OPTION_IMAGES, "SIZE", 0, "Decode pictures, and crop them at random to this size",
     0},
    {"memory-budget", OPTION_MEMORY_BUDGET, "SIZE", 0,
     "The most to pin and buffer, like 8GiB (default: half of this rank's share of the memory)", 0},
    {0},
};

const command feed_command = {
    "feed",
    "Stream batches as a training run would, and report the rate",
    "URL",
    "URL is tw://BUCKET/PREFIX/, s3://BUCKET/PREFIX/ or a folder.\n\n"
    "Example:\n  tensorwell feed tw://photos/train/ --batch-size 1024 --step-time 0.05\n"
    "  tensorwell feed s3://data/train/ --images 224 --step-time 0.065 --price-per-hour 2.50",
    1,
    1,
    &(const struct argp){feed_options, .parser = parse_feed},
    run_feed,
};
