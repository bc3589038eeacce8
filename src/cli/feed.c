#include "base/clock.h"
#include "base/text.h"
#include "cli/feed_python.h"
#include "cli/feed_report.h"
#include "feed/scannable.h"
#include "feed/stats.h"
#include "transfer/path.h"

#include <stdlib.h>

#define POLL_MS 100
#define STEP_MAX_S 3600
#define IMAGE_SIDE_MAX 8192

static tw_transfer_options transfer = {.struct_size = sizeof transfer};
static tw_loader_options options = {
    .struct_size = sizeof options, .transfer = &transfer, .shuffle = TW_SHUFFLE_AUTO};
static tw_source_options scan = {.struct_size = sizeof scan};
static const char *field_list;
static buffer fields;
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
    for (char *rest = (char *)field_list; rest;) {
        const char *name = strsep(&rest, ",");
        buffer_append(&fields, (const void *)&name, sizeof name);
    }
    buffer_append(&fields, (const void *)&(const char *){NULL}, sizeof(char *));
    options.fields = field_list && !fields.failed ? BUFFER_ITEMS(fields, const char *) : NULL;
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

static int run_in_python(const arguments *given)
{
    static const char *const shuffles[] = {"exact", "blocks", "none", NULL};
    const path_ops *path = path_find(transfer.path);
    json_t *names = options.fields ? json_array() : json_null();
    for (const char *const *name = options.fields; name && *name; name++) {
        json_array_append_new(names, json_string(*name));
    }
    json_t *request = json_pack(
        "{s{ss ss? ss? ss? ss?} s{sI ss? sI ss ss sI so} si si sf}", "scan", "url", given->words[0],
        "format", scan.format, "glob", scan.glob, "manifest", scan.manifest, "store", scan.store,
        "loader", "batch_size", (json_int_t)(options.batch_size ? options.batch_size : 256),
        "shuffle", shuffles[options.shuffle], "seed", (json_int_t)options.seed, "device",
        transfer.device, "path", path ? path->name : "auto", "memory_budget",
        (json_int_t)transfer.memory_budget_bytes, "fields", names, "images", (int)images.height,
        "epochs", (int)MIN(epochs, INT_MAX), "step_seconds", step_s);
    tw_error error;
    json_t *answer = NULL;
    /* Ctrl-C reaches Python too, which then reports what it has done so far. */
    task *t = progress_start(NULL);
    tw_status status = feed_in_python(request, &answer, &error);
    progress_stop();
    if (status == TW_OK) {
        feed_steps steps = {json_integer_value(json_object_get(answer, "compute_ns")),
                            json_integer_value(json_object_get(answer, "total_ns")),
                            .price_per_hour = price_per_hour};
        feed_report(json_incref(json_object_get(answer, "stats")), transfer.device, &steps,
                    given->json);
    }
    json_decref(answer);
    return task_check(t, &error) == TW_OK && status == TW_OK ? EXIT_SUCCESS : cli_fail(&error);
}

static bool needs_scan(const char *address)
{
    if (scan.format || scan.manifest) {
        return !scan.format || !text_matches(slice_of(scan.format), "files");
    }
    return address_needs_scan(&(dataset_request){address, scan.store, .glob = scan.glob},
                              (char[TW_KEY_BYTES]){0});
}

static int run_feed(const arguments *given)
{
    tw_error error;
    tw_loader *loader = NULL;
    transfer.store = given->store;
    transfer.device = transfer.device ? transfer.device : default_device();
    scan.store = given->store;
    if (needs_scan(given->words[0])) {
        tw_status scanned = tw_source_open(given->words[0], &scan, &options.source, &error);
        if (scanned != TW_OK) {
            return scanned == TW_UNSUPPORTED ? run_in_python(given) : cli_fail(&error);
        }
        if (tw_source_get(options.source)->warning) {
            cli_say(tw_source_get(options.source)->warning);
        }
    } else {
        options.glob = scan.glob;
    }
    if (options.images && !text_matches(slice_of(transfer.device), "cpu")) {
        load_pips_nvjpeg();
    }
    tw_status opened = tw_loader_open(given->words[0], &options, &loader, &error);
    tw_source_close(options.source);
    if (opened != TW_OK) {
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
        feed_report(stats_as_json(loader), transfer.device, &steps, given->json);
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
     "exact, blocks for data that is cold or larger than memory, or none (default: by the format)",
     parse_shuffle},
    {"seed", "N", "The shuffle's seed (default: 0)", parse_seed, .high = UINT64_MAX},
    {"epochs", "N", "Passes over the data (default: 1)", option_count, &epochs, 1, UINT32_MAX},
    {"step-time", "SECONDS",
     "Hold each batch this long, as a training step would, and report the utilisation",
     option_delay, &step_s, .high = STEP_MAX_S},
    {"price-per-hour", "USD", "The GPU's price, to report what waiting costs", option_dollars,
     &price_per_hour},
    {"glob", "PATTERN", "Take only the keys that match, like '*.jpg'", option_text, &scan.glob},
    {"format", "FORMAT",
     "Such as parquet, jsonl or webdataset, or files for one sample in each (default: by the "
     "names)",
     option_text, &scan.format},
    {"fields", "A,B", "Read only these fields", option_text, &field_list},
    {"manifest", "URL", "Start from a saved manifest, or save one there", option_text,
     &scan.manifest},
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
