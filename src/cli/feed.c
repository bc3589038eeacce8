#include "base/clock.h"
#include "cli/feed_report.h"
#include "transfer/path.h"

#define POLL_MS 100
#define STEP_MAX_S 3600
#define IMAGE_SIDE_MAX 8192

static tw_transfer_options transfer = {.struct_size = sizeof transfer};
static tw_loader_options options = {.struct_size = sizeof options, .transfer = &transfer};
static unsigned epochs = 1;
static tw_images_options images = {.struct_size = sizeof images, .train = true};
static double step_s;
static double price_per_hour = -1;

static void parse_shuffle(struct argp_state *state, char *text, const cli_option *o)
{
    static const char *const names[] = {"exact", "blocks", "none", NULL};
    options.shuffle = (tw_shuffle)parse_word(state, text, o, names);
}

static void parse_path(struct argp_state *state, char *text, const cli_option *o)
{
    tw_error error;
    if (path_parse(text, &transfer.path, &error) != TW_OK) {
        argp_error(state, "%s", error.message);
    }
}

static void parse_seed(struct argp_state *state, char *text, const cli_option *o)
{
    options.seed = parse_count(state, text, o);
}

static void settle(struct argp_state *state)
{
    options.images = images.height > 0 ? &images : NULL;
    if (price_per_hour >= 0 && step_s == 0) {
        argp_error(state, "a price needs a --step-time, which tells work from waiting");
    }
}

static const char *default_device(void)
{
    const gpu *g = NULL;
    const path_ops *path = path_find(transfer.path);
    if (path && path->to_gpu != path->to_host) {
        return path->to_gpu ? "cuda" : "cpu";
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

static const cli_option feed_options[] = {
    {"device", "DEVICE", "cuda, cuda:N or cpu (default: a GPU if there is one)", option_text,
     &transfer.device},
    {"batch-size", "N", "Samples in a batch (default: 256)", option_count, &options.batch_size, 1,
     UINT32_MAX},
    {"path", "PATH", "auto (the default), mapped, staged, gds, rdma or host", parse_path},
    {"shuffle", "HOW",
     "exact (the default), blocks for data that is cold or larger than memory, or none",
     parse_shuffle},
    {"seed", "N", "The shuffle's seed (default: 0)", parse_seed, .high = UINT64_MAX},
    {"epochs", "N", "Passes over the data (default: 1)", option_count, &epochs, 1, UINT32_MAX},
    {"step-time", "SECONDS",
     "Hold each batch this long, as a training step would, and report the utilisation",
     option_delay, &step_s, .high = STEP_MAX_S},
    {"price-per-hour", "USD", "The GPU's price, to report what waiting costs", option_dollars,
     &price_per_hour},
    {"glob", "PATTERN", "Take only the keys that match, like '*.jpg'", option_text, &options.glob},
    {"images", "SIZE", "Decode images, and crop them at random to this size", option_count,
     &images.height, 1, IMAGE_SIDE_MAX},
    {"memory-budget", "SIZE",
     "The most to pin and buffer, like 8GiB (default: half of this rank's share of the memory)",
     option_size, &transfer.memory_budget_bytes},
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
    run_feed,
    {feed_options, settle},
};
