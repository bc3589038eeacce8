#include "feed/setup.h"

#include "base/interrupt.h"
#include "base/memory.h"
#include "base/options.h"
#include "feed/byte_buffer.h"
#include "feed/fill_objects.h"
#include "feed/fill_scanned.h"
#include "feed/open.h"
#include "feed/row_buffer.h"
#include "feed/scanned.h"
#include "source/dataset_manifest.h"
#include "source/open.h"
#include "transfer/path.h"

#include <inttypes.h>

/* Enough lanes that the link or the disk stays busy while some of them plan and verify. Plain files
 * cost a blocking open each, so they need more. */
#define STORE_LANES 8
#define FOLDER_LANES 16

/* A slot bounds what a lane has in flight, and S3 is far away. */
#define REMOTE_SLOT_BYTES (32 * MIB)

/* With a slow decoder, each batch takes a thread through fetching and decoding in turn. */
#define SLOW_DEPTH_MAX 8

#define PREFETCH_MAX_BYTES (256 * MIB)
#define BUFFER_MIN_BYTES (32 * MIB)
#define BUFFER_MAX_BYTES (256 * MIB)

/* Blocks are large enough for a disk to read at full speed, and a shuffle buffer mixes many. */
#define BLOCK_MIN_BYTES (128 * KIB)
#define BLOCK_MAX_BYTES MIB
#define FIRST_BUFFER_BLOCKS 128

/* Where each costs a request, they are longer, and fewer make a shuffle buffer and a dataset. */
#define LONG_BLOCK_BYTES (4 * MIB)
#define FIRST_BUFFER_LONG_BLOCKS 32
#define DATASET_LONG_BLOCKS 64

/* Those sizes are the first order's, and the most in any other. Blocks are shortened until a
 * shuffle buffer has this many, unless the budget is so small that they would not read well. Remote
 * blocks are shortened only by choice, since that multiplies the requests. */
#define BUFFER_BLOCKS 512
#define BUFFER_SHORTENED_BLOCKS 320

/* A job's lists stay small enough for the cache, and on the host its bytes too. On a GPU, or from
 * S3, it may fill a slot. */
#define HOST_JOB_BYTES (2 * MIB)
#define JOB_SAMPLES 4096
#define SINGLY_JOB_SAMPLES 256 /* where each costs an open, or a request */

/* Exact shuffle looks all over the table of locations. A rank has its own copy of one that is small
 * enough, as few file systems map a manifest with huge pages. */
#define OWN_TABLE_MAX_BYTES (64 * MIB)

/* Smaller samples count as this much, for what it takes to keep track of them. */
#define SAMPLE_MIN_BYTES 256

static void choose_shuffle(tw_loader_options *options)
{
    const scan_table *t = options->source ? options->source->table : NULL;
    if (t && !t->has_cells && options->shuffle != TW_SHUFFLE_NONE) {
        options->shuffle = TW_SHUFFLE_BLOCKS;
    } else if (options->shuffle == TW_SHUFFLE_AUTO) {
        options->shuffle = t && t->format->prefers_blocks ? TW_SHUFFLE_BLOCKS : TW_SHUFFLE_EXACT;
    }
}

static bool block_costs_request(const samples *s)
{
    return s->dataset->wants_long_runs || (s->format->cuts_objects && s->dataset->ops->is_remote);
}

/* The arrays of a plain address keep the sizes of the first order. */
static bool wants_long_runs(const samples *s)
{
    return s->dataset->wants_long_runs || (s->source && block_costs_request(s));
}

/* Nothing is delivered before a whole shuffle buffer has come, and fresh memory is slow to touch.
 * So a shuffle buffer holds only an eighth of a dataset. */
static uint64_t buffer_wish(const samples *s)
{
    uint64_t least =
        wants_long_runs(s) ? FIRST_BUFFER_LONG_BLOCKS * LONG_BLOCK_BYTES : BUFFER_MIN_BYTES;
    return clamp(s->bytes / 8, least, BUFFER_MAX_BYTES);
}

static uint64_t block_bytes(const samples *s, uint64_t buffer_bytes)
{
    if (wants_long_runs(s)) {
        return clamp(MIN(buffer_bytes / FIRST_BUFFER_LONG_BLOCKS, s->bytes / DATASET_LONG_BLOCKS),
                     BLOCK_MIN_BYTES, LONG_BLOCK_BYTES);
    }
    return clamp(buffer_bytes / FIRST_BUFFER_BLOCKS, BLOCK_MIN_BYTES, BLOCK_MAX_BYTES);
}

static uint32_t buffer_blocks(const samples *s, uint64_t buffer_bytes, bool wants_short_blocks)
{
    if (block_costs_request(s)) {
        uint32_t most = wants_short_blocks ? BUFFER_SHORTENED_BLOCKS : 1;
        return (uint32_t)clamp(buffer_bytes / BLOCK_MIN_BYTES, 1, most);
    }
    return (uint32_t)clamp(buffer_bytes / (BLOCK_MIN_BYTES / 2), 1, BUFFER_BLOCKS);
}

static tw_status start_threads(feed *f, prefetcher *p, uint64_t batch_bytes,
                               uint64_t prefetch_bytes, tw_error *error)
{
    const engine *e = &f->engine;
    const tw_loader_options *options = &f->order.options;
    const dataset *d = f->samples.dataset;
    bool is_slow = f->decoding.is_slow;
    /* Two batches are fetched ahead, however large, while the consumer holds a third. */
    if (!f->gpu && batch_bytes > memory_limit_bytes() / 3) {
        return fail(error, TW_NO_MEMORY,
                    "a batch takes about %" PRIu64
                    " MiB, and three do not fit this machine's memory; lower the batch size",
                    batch_bytes / MIB);
    }
    uint64_t job_samples = d->reads_in_bulk ? JOB_SAMPLES : SINGLY_JOB_SAMPLES;
    bool singly = d->ops->is_remote && !f->samples.format->cuts_objects && !d->wants_long_runs;
    f->load_samples = singly ? job_samples : UINT64_MAX;
    /* A load leaves room in the lane's slot for the padding of direct reads. */
    f->load_bytes = (wants_long_runs(&f->samples) ? REMOTE_SLOT_BYTES : e->slot_bytes) * 3 / 4;
    job_samples = f->order.now.buffer_batches > 0 ? JOB_SAMPLES : job_samples;
    uint64_t job_batches =
        (e->gpu || d->ops->is_remote ? e->slot_bytes : HOST_JOB_BYTES) / batch_bytes;
    job_batches = is_slow ? 1 : MIN(job_batches, job_samples / options->batch_size);
    uint64_t most = MAX(prefetch_bytes / batch_bytes, 2);
    job_batches = clamp(job_batches, 1, MIN(most / 2, JOB_BATCHES_MAX));
    uint64_t depth = MIN(most, is_slow ? SLOW_DEPTH_MAX : 2 * job_batches * e->lane_count);

    /* With a margin, so that batches of about the mean size do not wait for room. */
    uint64_t header_bytes = batch_header_bytes(options->batch_size, f->samples.columns);
    uint64_t bytes_max = MAX(prefetch_bytes, depth * (batch_bytes + header_bytes)) / 8 * 9;
    f->batch_bytes_max = e->gpu ? UINT64_MAX : memory_limit_bytes();
    f->pool = pool_open(f->gpu, d->keys,
                        (pool_limits){depth + job_batches + 4, bytes_max, bytes_max / depth});
    f->undecoded = pool_open(e->gpu, d->keys, (pool_limits){depth, bytes_max, bytes_max / depth});
    if (!f->pool || !f->undecoded) {
        return fail_memory(error);
    }
    const decoding *all = &f->decoding;
    TRY(pool_describe(f->undecoded, &all->input, error));
    TRY(pool_describe(f->pool, all->makes_batches ? &all->output : &all->input, error));
    if (f->samples.source) {
        TRY(pool_add_source(f->pool, f->samples.source, error));
    }
    if (f->gpu != e->gpu) {
        pool_pin(f->undecoded, f->gpu, &f->engine);
    }
    return prefetch_open(p, f, job_batches, depth, bytes_max, error);
}

/* Of the budget, an eighth is the engine's, up to an eighth holds ready batches, up to five
 * sixteenths each of two shuffle buffers, and the rest may be pinned page cache. */
static tw_status start_feed(feed *f, prefetcher *p, const tw_loader_options *options,
                            bool wants_short_blocks, tw_error *error)
{
    engine *e = &f->engine;
    const samples *s = &f->samples;
    bool blocks = options->shuffle == TW_SHUFFLE_BLOCKS;
    uint64_t wish = f->decoding.prefetch_max_bytes;
    uint64_t prefetch_bytes = MIN(e->budget_bytes / 8, wish ? wish : PREFETCH_MAX_BYTES);
    /* What a decoder reads for itself takes no room here, and is nearly all of a sample. */
    uint64_t mean_bytes = MAX(s->deferred ? 0 : s->bytes / s->count, SAMPLE_MIN_BYTES);
    uint64_t batch_bytes =
        (mean_bytes + f->decoding.output_bytes) * MIN(options->batch_size, s->count);
    if (f->buffers == &row_buffers) {
        TRY(row_buffers_choose_order(f, options, error));
        return start_threads(f, p, batch_bytes, prefetch_bytes, error);
    }
    /* The order must be the same on all hosts, however many ranks each has. */
    uint64_t buffer_bytes = blocks ? MIN(e->host_budget_bytes / 16 * 5, buffer_wish(s)) : 0;
    order_init(&f->order, options, s->count,
               (block_wishes){mean_bytes, buffer_bytes, block_bytes(s, buffer_bytes),
                              buffer_blocks(s, buffer_bytes, wants_short_blocks)});
    /* With a margin, so that samples of about the mean size are not left out of their shuffle
     * buffer. */
    uint64_t buffer_share =
        MIN(e->budget_bytes / 16 * 5, MAX(buffer_bytes, mean_bytes * options->batch_size) / 2 * 3);
    f->buffer_bytes_max = buffer_share / 8 * 9;
    buffer_bytes = MIN(buffer_bytes, buffer_share);
    e->slot_bytes =
        s->dataset->ops->is_remote ? MIN(e->lane_bytes, REMOTE_SLOT_BYTES) : e->slot_bytes;
    TRY(route_open(&f->route, e, s->dataset, blocks ? ACCESS_STREAMED : ACCESS_REPEATED,
                   engine_spare_bytes(e) - prefetch_bytes - 2 * buffer_bytes, error));
    f->route.shared_by_ranks = options->world_size > 1;
    return start_threads(f, p, batch_bytes, prefetch_bytes, error);
}

/* Keeps the engine on the host, where batches are put together before they go to the GPU. */
static tw_status read_to_host(feed *f, tw_transfer_options *transfer, tw_error *error)
{
    TRY(gpu_open(transfer->device, &f->gpu, error));
    const path_ops *path = f->gpu ? path_find(transfer->path) : NULL;
    if (path && (path->needs_files || !path->to_gpu)) {
        return fail(error, TW_UNSUPPORTED,
                    "%s take the path `staged` to a GPU, as their decoder reads host memory",
                    f->decoding.count > 0 ? f->decoding.decoders->ops->name : "row groups");
    }
    transfer->path = path && !path->to_host ? TW_PATH_HOST : transfer->path;
    transfer->device = NULL;
    return TW_OK;
}

/* The options as each decoder sees them, and the field that it names. */
typedef struct decoder_choices {
    tw_loader_options options[DECODERS_MAX + 1];
    const char *fields[DECODERS_MAX + 1];
} decoder_choices;

static tw_status add_decoder(decoding *all, const tw_loader_options *options, tw_error *error)
{
    const decoder_ops *ops = NULL;
    TRY(decoder_choose(options, &ops, error));
    return ops ? decoding_add(all, ops, error) : TW_OK;
}

/* Without a decoder, the first of the choices is the loader's own options. */
static tw_status choose_decoders(decoding *all, const tw_loader_options *options,
                                 decoder_choices *c, tw_error *error)
{
    c->options[0] = *options;
    TRY(add_decoder(all, options, error));
    for (const tw_decoding *const *given = options->decodings; given && *given; given++) {
        tw_decoding one;
        TRY(options_read(&one, *given, error));
        tw_loader_options *own = &c->options[all->count];
        *own = *options;
        own->images = one.images;
        own->arrays = one.arrays;
        own->audio = one.audio;
        own->video = one.video;
        c->fields[all->count] = one.field;
        TRY(add_decoder(all, own, error));
    }
    return TW_OK;
}

static tw_status open_decoders(feed *f, const decoder_choices *c, tw_error *error)
{
    for (unsigned k = 0; k < f->decoding.count; k++) {
        decoder *d = &f->decoding.decoders[k];
        d->gpu = f->gpu;
        d->engine = &f->engine;
        d->samples = &f->samples;
        if (d->ops->open) {
            TRY(d->ops->open(d, &c->options[k], error));
        }
    }
    return TW_OK;
}

/* Gives each folder's samples the place of its name in the user's classes. */
static tw_status pin_classes(feed *f, const char *const *names, tw_error *error)
{
    samples *s = &f->samples;
    TRY(class_list_take(&f->classes, names, error));
    if (!samples_have_labels(s)) {
        return fail(error, TW_INVALID, "`classes` is given, but the samples lie in no folders");
    }
    for (size_t i = 0; !s->fields.labelled && i < BUFFER_COUNT(s->labels.runs, label_run); i++) {
        label_run *run = &BUFFER_ITEMS(s->labels.runs, label_run)[i];
        int64_t label = run->label;
        if (label >= 0) {
            slice folder = slice_of(labels_name(&s->labels, (uint32_t)label));
            TRY(dataset_blame(s->dataset, run->first,
                              class_list_find(&f->classes, folder, &label, error), error));
        }
        run->label = (int32_t)label;
    }
    s->notes.of[NOTE_EMPTY_CLASS].count = s->notes.of[NOTE_NUMBERED_CLASS].count = 0;
    s->notes.of[NOTE_NOT_A_CLASS].count = 0;
    return notes_write(&s->notes, &s->warning, error);
}

static tw_status open_objects(feed *f, const char *address, const char *store,
                              const decoder_choices *c, tw_error *error)
{
    const tw_loader_options *options = c->options;
    const char *const *names = options->fields && *options->fields ? options->fields : NULL;
    for (unsigned k = 0; k < f->decoding.count; k++) {
        bool in_place = names && names[k] && (!c->fields[k] || strcmp(names[k], c->fields[k]) == 0);
        if (!in_place && (k > 0 || c->fields[k])) {
            return fail(error, TW_INVALID, "`fields` must begin with those that are decoded");
        }
    }
    TRY(samples_open(&f->samples, &(samples_request){address, store, options}, error));
    static const char *const unnamed[] = {"data", NULL};
    for (names = names ? names : unnamed; *names; names++) {
        TRY(schema_add(&f->decoding.input, &(field){*names}, error));
    }
    if (options->shuffle == TW_SHUFFLE_EXACT) {
        uint64_t most_bytes = MIN(f->engine.budget_bytes / 64, OWN_TABLE_MAX_BYTES);
        TRY(dataset_copy_table(f->samples.dataset, most_bytes, error));
    }
    f->has_labels = samples_have_labels(&f->samples);
    return options->classes ? pin_classes(f, options->classes, error) : TW_OK;
}

static tw_status open_samples(feed *f, const char *address, const char *store,
                              const decoder_choices *c, tw_error *error)
{
    const tw_loader_options *options = c->options;
    if (!options->source) {
        return open_objects(f, address, store, c, error);
    }
    interrupter outer =
        interrupt_watch((interrupter){options->interrupted, options->interrupted_context});
    tw_status status = scanned_open(f, options, c->fields, error);
    interrupt_watch(outer);
    return status;
}

static void defer_columns(feed *f)
{
    for (unsigned k = 0; k < f->decoding.count; k++) {
        bool in_file = !f->scanned || projection_pick(&f->scanned->projection, k)->home == IN_FILE;
        f->samples.deferred |= (unsigned)(in_file && f->decoding.decoders[k].ops->reads_on_demand)
                               << k;
    }
}

static unsigned lanes_for(const feed *f, const char *address, const tw_loader_options *options)
{
    const tw_source *source = options->source;
    /* Some must be left to load shuffle buffers while SLOW_DEPTH_MAX wait for the decoder. */
    if (f->decoding.is_slow &&
        (options->shuffle == TW_SHUFFLE_BLOCKS || f->buffers == &row_buffers)) {
        return THREADS_MAX;
    }
    if (!source) {
        return address_is_file_tree(address) ? FOLDER_LANES : STORE_LANES;
    }
    const scan_table *t = source->table;
    bool waits = t->has_cells ? t->format->is_one_per_file : t->dataset->ops->is_remote;
    /* Decoding row groups is mostly work, and each thread that does it holds memory of its own. */
    unsigned least = t->has_cells ? STORE_LANES : MIN(thread_cores() + 2, STORE_LANES);
    return waits ? FOLDER_LANES : (unsigned)clamp(thread_cores() / 2, least, THREADS_MAX);
}

tw_status feed_open(feed *f, prefetcher *p, const loader_request *request, tw_error *error)
{
    const char *address = request->address;
    tw_loader_options options = request->options;
    tw_transfer_options transfer = request->transfer;
    decoder_choices choices = {0};
    choose_shuffle(&options);
    if (!address && !options.source) {
        return fail(error, TW_INVALID, "a loader needs an address or a source");
    }
    TRY(choose_decoders(&f->decoding, &options, &choices, error));
    bool has_groups = options.source && !options.source->table->has_cells;
    bool on_host = has_groups || f->decoding.reads_host_memory;
    f->batches = options.source ? &scanned_batches : &object_batches;
    f->buffers = has_groups ? &row_buffers : &byte_buffers;
    if (on_host) {
        TRY(read_to_host(f, &transfer, error));
    }
    TRY(engine_open(&f->engine, &transfer, lanes_for(f, address, &options), error));
    f->gpu = on_host ? f->gpu : f->engine.gpu;
    f->engine.stages_for_gpu = f->gpu;
    gpu_enter(f->gpu);
    tw_status status = open_decoders(f, &choices, error);
    gpu_leave(f->gpu);
    TRY(status);
    TRY(open_samples(f, address, transfer.store, &choices, error));
    defer_columns(f);
    gpu_enter(f->gpu);
    status = decoding_settle(&f->decoding, f->gpu, &f->engine, f->samples.columns, error);
    gpu_leave(f->gpu);
    TRY(status);
    return start_feed(f, p, &options, request->wants_short_blocks, error);
}

void feed_close(feed *f, prefetcher *p)
{
    gpu_enter(f->gpu);
    prefetch_close(p);
    decoding_close(&f->decoding);
    pool_close(f->pool);
    pool_close(f->undecoded);
    route_close(&f->route);
    gpu_leave(f->gpu);
    engine_close(&f->engine);
    samples_close(&f->samples);
    scanned_close(f->scanned);
    class_list_free(&f->classes);
    order_free(&f->order);
}
