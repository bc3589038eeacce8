/* The loader's public face: its options, how it shares out its memory budget, its statistics. */
#include "base/clock.h"
#include "base/memory.h"
#include "base/options.h"
#include "feed/open.h"
#include "feed/prefetch.h"
#include "feed/state.h"
#include "source/source.h"
#include "transfer/path.h"

#include <inttypes.h>
#include <stdlib.h>

#define DEFAULT_BATCH_SIZE 256
#define BATCH_SIZE_MAX (1U << 24)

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
#define BUFFER_BLOCKS 128

/* Where each costs a request, they are longer, and fewer make a shuffle buffer and a dataset. */
#define LONG_BLOCK_BYTES (4 * MIB)
#define BUFFER_LONG_BLOCKS 32
#define DATASET_LONG_BLOCKS 64

/* A job's lists stay small enough for the cache, and on the host its bytes too. On a GPU, or from
 * S3, it may fill a slot. */
#define HOST_JOB_BYTES (2 * MIB)
#define JOB_SAMPLES 4096
#define SINGLY_JOB_SAMPLES 256 /* where each costs an open, or a request */

/* Smaller samples count as this much, for what it takes to keep track of them. */
#define SAMPLE_MIN_BYTES 256

struct tw_loader {
    feed feed;
    prefetcher prefetcher;
    tw_loader_stats stats;
    int64_t counted_ns; /* up to when `stats.seconds` has counted */

    /* Where it stands in the order's epoch. */
    enum {
        BETWEEN_EPOCHS,
        LOADED,
        UNDER_WAY
    } stage;
    uint64_t batches_done;
    buffer state;
};

static tw_status check_rank(uint32_t rank, uint32_t world_size, tw_error *error)
{
    if (rank >= world_size) {
        return fail(error, TW_INVALID, "the rank is %u, but the world size only %u", rank,
                    world_size);
    }
    return TW_OK;
}

static tw_status read_options(const tw_loader_options *given, tw_loader_options *options,
                              tw_transfer_options *transfer, tw_error *error)
{
    TRY(options_read(options, given, error));
    TRY(options_read(transfer, options->transfer, error));
    options->batch_size = options->batch_size ? options->batch_size : DEFAULT_BATCH_SIZE;
    options->world_size = MAX(options->world_size, 1);
    if (options->batch_size > BATCH_SIZE_MAX) {
        return fail(error, TW_INVALID, "the batch size is %u, and the limit is %u",
                    options->batch_size, BATCH_SIZE_MAX);
    }
    TRY(check_rank(options->rank, options->world_size, error));
    if ((unsigned)options->shuffle > TW_SHUFFLE_NONE) {
        return fail(error, TW_INVALID, "there is no shuffle number %d", (int)options->shuffle);
    }
    return TW_OK;
}

/* Nothing is delivered before a whole shuffle buffer has come, and fresh memory is slow to touch.
 * So a shuffle buffer holds only an eighth of a dataset. */
static uint64_t buffer_wish(const samples *s)
{
    uint64_t least =
        s->dataset->wants_long_runs ? BUFFER_LONG_BLOCKS * LONG_BLOCK_BYTES : BUFFER_MIN_BYTES;
    return clamp(s->bytes / 8, least, BUFFER_MAX_BYTES);
}

static uint64_t block_bytes(const samples *s, uint64_t buffer_bytes)
{
    if (s->dataset->wants_long_runs) {
        return clamp(MIN(buffer_bytes / BUFFER_LONG_BLOCKS, s->bytes / DATASET_LONG_BLOCKS),
                     BLOCK_MIN_BYTES, LONG_BLOCK_BYTES);
    }
    return clamp(buffer_bytes / BUFFER_BLOCKS, BLOCK_MIN_BYTES, BLOCK_MAX_BYTES);
}

static tw_status start_threads(tw_loader *loader, uint64_t batch_bytes, uint64_t prefetch_bytes,
                               tw_error *error)
{
    feed *f = &loader->feed;
    const engine *e = &f->engine;
    const tw_loader_options *options = &f->order.options;
    const dataset *d = f->samples.dataset;
    bool is_slow = f->decoder.ops->is_slow;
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
    f->load_bytes = (d->wants_long_runs ? REMOTE_SLOT_BYTES : e->slot_bytes) * 3 / 4;
    job_samples = options->shuffle == TW_SHUFFLE_BLOCKS ? JOB_SAMPLES : job_samples;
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
    if (f->decoder.ops->reads_host_memory) {
        pool_pin(f->undecoded, f->gpu, &f->engine);
    }
    return prefetch_open(&loader->prefetcher, f, job_batches, depth, bytes_max, error);
}

/* Of the budget, an eighth is the engine's, up to an eighth holds ready batches, up to five
 * sixteenths each of two shuffle buffers, and the rest may be pinned page cache. */
static tw_status start_feed(tw_loader *loader, const tw_loader_options *options, tw_error *error)
{
    feed *f = &loader->feed;
    engine *e = &f->engine;
    const samples *s = &f->samples;
    bool blocks = options->shuffle == TW_SHUFFLE_BLOCKS;
    uint64_t wish = f->decoder.ops->prefetch_max_bytes;
    uint64_t prefetch_bytes = MIN(e->budget_bytes / 8, wish ? wish : PREFETCH_MAX_BYTES);
    /* The order must be the same on all hosts, however many ranks each has. */
    uint64_t buffer_bytes = blocks ? MIN(e->host_budget_bytes / 16 * 5, buffer_wish(s)) : 0;
    uint64_t mean_bytes = MAX(s->bytes / s->count, SAMPLE_MIN_BYTES);
    order_init(&f->order, options, s->count, mean_bytes, buffer_bytes,
               block_bytes(s, buffer_bytes));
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
    mean_bytes += f->decoder.output_bytes;
    return start_threads(loader, mean_bytes * MIN(options->batch_size, s->count), prefetch_bytes,
                         error);
}

/* Keeps the engine on the host, for a decoder that reads there and sends its result to the GPU. */
static tw_status read_to_host(feed *f, tw_transfer_options *transfer, tw_error *error)
{
    TRY(gpu_open(transfer->device, &f->gpu, error));
    const path_ops *path = f->gpu ? path_find(transfer->path) : NULL;
    if (path && (path->needs_files || !path->to_gpu)) {
        return fail(error, TW_UNSUPPORTED,
                    "%s take the path `staged` to a GPU, as their decoder reads host memory",
                    f->decoder.ops->name);
    }
    transfer->path = path && !path->to_host ? TW_PATH_HOST : transfer->path;
    transfer->device = NULL;
    return TW_OK;
}

static tw_status open_loader(tw_loader *loader, const char *address, const tw_loader_options *given,
                             tw_error *error)
{
    feed *f = &loader->feed;
    tw_loader_options options;
    tw_transfer_options transfer;
    TRY(read_options(given, &options, &transfer, error));
    decoder *d = &f->decoder;
    TRY(decoder_choose(&options, &d->ops, error));
    if (d->ops->reads_host_memory) {
        TRY(read_to_host(f, &transfer, error));
    }
    bool is_folder = source_of(address)->is_file_tree;
    TRY(engine_open(&f->engine, &transfer, is_folder ? FOLDER_LANES : STORE_LANES, error));
    f->gpu = d->ops->reads_host_memory ? f->gpu : f->engine.gpu;
    f->engine.stages_for_gpu = f->gpu;
    *d = (decoder){d->ops, f->gpu, &f->engine, &f->samples};
    if (d->ops->open) {
        gpu_enter(f->gpu);
        tw_status status = d->ops->open(d, &options, error);
        gpu_leave(f->gpu);
        TRY(status);
    }
    TRY(samples_open(&f->samples, &(samples_request){address, transfer.store, &options}, error));
    return start_feed(loader, &options, error);
}

tw_status tw_loader_open(const char *address, const tw_loader_options *options, tw_loader **opened,
                         tw_error *error)
{
    *opened = NULL;
    tw_loader *loader = calloc(1, sizeof *loader);
    if (!loader) {
        return fail_memory(error);
    }
    tw_status status = open_loader(loader, address, options, error);
    if (status != TW_OK) {
        tw_loader_close(loader);
        return status;
    }
    *opened = loader;
    return TW_OK;
}

void tw_loader_close(tw_loader *loader)
{
    if (!loader || (loader->feed.pool && !pool_is_ours(loader->feed.pool))) {
        return;
    }
    feed *f = &loader->feed;
    gpu_enter(f->gpu);
    prefetch_close(&loader->prefetcher);
    if (f->decoder.state) {
        f->decoder.ops->close(&f->decoder);
    }
    pool_close(f->pool);
    pool_close(f->undecoded);
    route_close(&f->route);
    gpu_leave(f->gpu);
    engine_close(&f->engine);
    samples_close(&f->samples);
    order_free(&f->order);
    buffer_free(&loader->state);
    free(loader);
}

uint64_t tw_loader_samples(const tw_loader *loader)
{
    return loader->feed.samples.count;
}

uint64_t tw_loader_batches(const tw_loader *loader)
{
    return loader->feed.order.epoch_batches;
}

const char *tw_loader_class(const tw_loader *loader, uint32_t label)
{
    return samples_class(&loader->feed.samples, label);
}

const char *tw_loader_warning(const tw_loader *loader)
{
    return samples_warning(&loader->feed.samples);
}

void tw_loader_start(tw_loader *loader, uint64_t epoch)
{
    order *o = &loader->feed.order;
    if (!pool_is_ours(loader->feed.pool)) {
        return;
    }
    prefetch_stop(&loader->prefetcher);
    if (loader->stage != LOADED || o->epoch != epoch) {
        order_set_epoch(o, epoch);
    }
    loader->stage = UNDER_WAY;
    loader->batches_done = o->now.batches_done;
    prefetch_start(&loader->prefetcher);
    loader->counted_ns = monotonic_ns();
}

/* An order like the loader's, at the start of an epoch. */
static order fresh_order(const tw_loader *loader, uint64_t epoch)
{
    order o = loader->feed.order;
    o.past = o.holes = (buffer){0};
    order_set_epoch(&o, epoch);
    return o;
}

tw_status tw_loader_save_state(tw_loader *loader, uint64_t epoch, const char **state,
                               tw_error *error)
{
    const feed *f = &loader->feed;
    order fresh = fresh_order(loader, epoch);
    bool begun = loader->stage != BETWEEN_EPOCHS && f->order.epoch == epoch;
    TRY(state_save(&f->samples, begun ? &f->order : &fresh, begun ? loader->batches_done : 0,
                   &loader->state, error));
    *state = loader->state.data;
    return TW_OK;
}

static tw_status check_not_forked(const tw_loader *loader, tw_error *error)
{
    if (!pool_is_ours(loader->feed.pool)) {
        return fail(error, TW_INVALID,
                    "a loader does not survive a fork; open one in this process");
    }
    return TW_OK;
}

/* Takes over an order, and resumes it from `state` unless that is NULL. After a failure the loader
 * keeps the order that it had. */
static tw_status replace_order(tw_loader *loader, order o, const char *state, tw_error *error)
{
    feed *f = &loader->feed;
    tw_status status = state ? state_load(&f->samples, &o, state, error) : TW_OK;
    if (status != TW_OK) {
        order_free(&o);
        return status;
    }
    prefetch_stop(&loader->prefetcher);
    order_free(&f->order);
    f->order = o;
    f->route.shared_by_ranks = o.options.world_size > 1;
    loader->batches_done = o.now.batches_done;
    return TW_OK;
}

tw_status tw_loader_load_state(tw_loader *loader, const char *state, uint64_t *epoch,
                               tw_error *error)
{
    TRY(check_not_forked(loader, error));
    TRY(replace_order(loader, fresh_order(loader, 0), state ? state : "", error));
    loader->stage = LOADED;
    *epoch = loader->feed.order.epoch;
    return TW_OK;
}

tw_status tw_loader_set_ranks(tw_loader *loader, uint32_t rank, uint32_t world_size,
                              tw_error *error)
{
    feed *f = &loader->feed;
    TRY(check_not_forked(loader, error));
    TRY(check_rank(rank, world_size, error));
    order o = fresh_order(loader, f->order.epoch);
    order_set_ranks(&o, rank, world_size);
    if (loader->stage == BETWEEN_EPOCHS) {
        return replace_order(loader, o, NULL, error);
    }
    /* The epoch goes on as it would in a new job with these ranks. */
    buffer state = {0};
    tw_status status = state_save(&f->samples, &f->order, loader->batches_done, &state, error);
    status = status == TW_OK ? replace_order(loader, o, state.data, error) : status;
    buffer_free(&state);
    if (status == TW_OK && loader->stage == UNDER_WAY) {
        prefetch_start(&loader->prefetcher);
    }
    return status;
}

/* A consumer that queues work faster than its GPU does it must wait for buffers to come back.
 * That is no wait for data. */
static bool consumer_has_work(const gpu *g, void *stream)
{
    gpu_enter(g);
    bool busy = g && gpu_stream_is_busy(stream);
    gpu_leave(g);
    return busy;
}

tw_status tw_loader_next(tw_loader *loader, void *stream, int timeout_ms, tw_batch **batch,
                         tw_error *error)
{
    *batch = NULL;
    TRY(check_not_forked(loader, error));
    int64_t waited_ns = 0;
    tw_status status = prefetch_next(&loader->prefetcher, timeout_ms, batch, &waited_ns, error);
    tw_loader_stats *stats = &loader->stats;
    if (waited_ns > 0 && !consumer_has_work(loader->feed.gpu, stream)) {
        stats->wait_seconds += (double)waited_ns / NS_PER_S;
    }
    if (*batch || waited_ns > 0) {
        int64_t now_ns = monotonic_ns();
        stats->seconds += (double)(now_ns - loader->counted_ns) / NS_PER_S;
        loader->counted_ns = now_ns;
    }
    if (!*batch) {
        loader->stage = status == TW_OK ? BETWEEN_EPOCHS : loader->stage;
        return status;
    }
    loader->batches_done++;
    stats->skipped += (*batch)->view.skipped;
    stats->samples += (*batch)->view.count;
    stats->bytes += (*batch)->view.bytes;
    stats->batches++;
    status = tw_batch_use_stream(*batch, stream, error);
    if (status != TW_OK) {
        tw_batch_release(*batch);
        *batch = NULL;
    }
    return status;
}

void tw_loader_get_stats(tw_loader *loader, tw_loader_stats *stats, tw_transfer_stats *transfer)
{
    if (stats) {
        tw_loader_stats now = loader->stats;
        now.cpu_seconds = (double)loader->prefetcher.cpu_ns / NS_PER_S;
        const decoder *d = &loader->feed.decoder;
        if (d->ops->add_stats) {
            d->ops->add_stats(d, &now);
        }
        if (now.seconds > 0) {
            now.samples_per_second = (double)now.samples / now.seconds;
            now.wait_share = now.wait_seconds / now.seconds;
        }
        stats_write(stats, &now);
    }
    if (transfer) {
        engine_get_stats(&loader->feed.engine, loader->feed.samples.dataset, transfer);
    }
}
