/* The loader's public face: its options, how it shares out its memory budget, its statistics. */
#include "base/clock.h"
#include "base/memory.h"
#include "feed/prefetch.h"
#include "store/url.h"

#include <inttypes.h>
#include <stdlib.h>

#define DEFAULT_BATCH_SIZE 256
#define BATCH_SIZE_MAX (1U << 24)

/* Enough lanes that the link or the disk stays busy while some of them plan and verify. Plain files
 * cost a blocking open each, so they need more. */
#define STORE_LANES 8
#define FOLDER_LANES 16

#define PREFETCH_MAX_BYTES (256 * MIB)
#define WINDOW_MIN_BYTES (32 * MIB)
#define WINDOW_MAX_BYTES (256 * MIB)

/* A job's lists stay small enough for the cache, and on the host its bytes too. On a GPU it may
 * fill a slot. */
#define HOST_JOB_BYTES (2 * MIB)
#define JOB_SAMPLES 4096
#define FOLDER_JOB_SAMPLES 256

/* Smaller samples count as this much, for what it takes to keep track of them. */
#define SAMPLE_MIN_BYTES 256

struct tw_loader {
    feed feed;
    prefetcher prefetcher;
    tw_loader_stats stats;
    int64_t counted_ns; /* up to when `stats.seconds` has counted */
};

static tw_status read_options(const tw_loader_options *given, tw_loader_options *options,
                              tw_transfer_options *transfer, tw_error *error)
{
    options_read(options, sizeof *options, given);
    options_read(transfer, sizeof *transfer, options->transfer);
    options->batch_size = options->batch_size ? options->batch_size : DEFAULT_BATCH_SIZE;
    options->world_size = MAX(options->world_size, 1);
    if (options->batch_size > BATCH_SIZE_MAX) {
        return fail(error, TW_INVALID, "the batch size is %u, and the limit is %u",
                    options->batch_size, BATCH_SIZE_MAX);
    }
    if (options->rank >= options->world_size) {
        return fail(error, TW_INVALID, "the rank is %u, but the world size only %u", options->rank,
                    options->world_size);
    }
    if ((unsigned)options->shuffle > TW_SHUFFLE_NONE) {
        return fail(error, TW_INVALID, "there is no shuffle number %d", (int)options->shuffle);
    }
    return TW_OK;
}

/* Nothing is delivered before a whole window has come, and fresh memory is slow to touch. So a
 * window holds only an eighth of a dataset. */
static uint64_t window_wish(const dataset *d)
{
    return clamp(d->bytes / 8, WINDOW_MIN_BYTES, WINDOW_MAX_BYTES);
}

/* Of the budget, an eighth is the engine's, up to an eighth holds ready batches, up to five
 * sixteenths each of two windows, and the rest may be pinned page cache. */
static tw_status start_feed(tw_loader *loader, const tw_loader_options *options, tw_error *error)
{
    feed *f = &loader->feed;
    const engine *e = &f->engine;
    const dataset *d = f->dataset;
    bool blocks = options->shuffle == TW_SHUFFLE_BLOCKS;
    uint64_t prefetch_bytes = MIN(e->budget_bytes / 8, PREFETCH_MAX_BYTES);
    uint64_t window_bytes = blocks ? MIN(e->budget_bytes / 16 * 5, window_wish(d)) : 0;
    uint64_t mean_bytes = MAX(d->bytes / d->count, SAMPLE_MIN_BYTES);
    order_init(&f->order, options, d->count, mean_bytes, window_bytes);
    TRY(route_open(&f->route, &f->engine, d, blocks ? ACCESS_STREAMED : ACCESS_REPEATED,
                   engine_spare_bytes(e) - prefetch_bytes - 2 * window_bytes, error));

    uint64_t batch_bytes = mean_bytes * MIN(options->batch_size, d->count);
    /* Two batches are fetched ahead, however large, while the consumer holds a third. */
    if (!e->gpu && batch_bytes > memory_limit_bytes() / 3) {
        return fail(error, TW_NO_MEMORY,
                    "a batch takes about %" PRIu64
                    " MiB, and three do not fit this machine's memory; lower the batch size",
                    batch_bytes / MIB);
    }
    uint64_t job_batches = (e->gpu ? e->slot_bytes : HOST_JOB_BYTES) / batch_bytes;
    uint64_t job_samples = d->uses.size == 0 && !blocks ? FOLDER_JOB_SAMPLES : JOB_SAMPLES;
    job_batches = MIN(job_batches, job_samples / options->batch_size);
    uint64_t most = MAX(prefetch_bytes / batch_bytes, 2);
    job_batches = clamp(job_batches, 1, MIN(most / 2, JOB_BATCHES_MAX));
    uint64_t depth = MIN(most, 2 * job_batches * e->lane_count);

    f->pool = pool_open(e->gpu, d->keys, depth + job_batches + 4);
    TRY(f->pool ? TW_OK : fail_memory(error));
    return prefetch_open(&loader->prefetcher, f, job_batches, depth, error);
}

static tw_status open_loader(tw_loader *loader, const char *address, const tw_loader_options *given,
                             tw_error *error)
{
    feed *f = &loader->feed;
    tw_loader_options options;
    tw_transfer_options transfer;
    TRY(read_options(given, &options, &transfer, error));
    TRY(engine_open(&f->engine, &transfer, url_is_stored(address) ? STORE_LANES : FOLDER_LANES,
                    error));
    dataset_request request = {.address = address,
                               .store = transfer.store,
                               .visit = labels_add,
                               .context = &f->labels,
                               .interrupted = options.interrupted,
                               .interrupted_context = options.interrupted_context};
    TRY(dataset_open(&request, &f->dataset, error));
    TRY(labels_finish(&f->labels, error));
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
    gpu_enter(f->engine.gpu);
    prefetch_close(&loader->prefetcher);
    pool_close(f->pool);
    route_close(&f->route);
    gpu_leave(f->engine.gpu);
    engine_close(&f->engine);
    dataset_close(f->dataset);
    labels_free(&f->labels);
    free(loader);
}

uint64_t tw_loader_samples(const tw_loader *loader)
{
    return loader->feed.dataset->count;
}

uint64_t tw_loader_batches(const tw_loader *loader)
{
    return loader->feed.order.batches;
}

void tw_loader_start(tw_loader *loader, uint64_t epoch)
{
    if (pool_is_ours(loader->feed.pool)) {
        prefetch_start(&loader->prefetcher, epoch);
        loader->counted_ns = monotonic_ns();
    }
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
    if (!pool_is_ours(loader->feed.pool)) {
        return fail(error, TW_INVALID,
                    "a loader does not survive a fork; open one in this process");
    }
    int64_t waited_ns = 0;
    tw_status status = prefetch_next(&loader->prefetcher, timeout_ms, batch, &waited_ns, error);
    tw_loader_stats *stats = &loader->stats;
    if (waited_ns > 0 && !consumer_has_work(loader->feed.engine.gpu, stream)) {
        stats->wait_seconds += (double)waited_ns / NS_PER_S;
    }
    if (*batch || waited_ns > 0) {
        int64_t now_ns = monotonic_ns();
        stats->seconds += (double)(now_ns - loader->counted_ns) / NS_PER_S;
        loader->counted_ns = now_ns;
    }
    if (!*batch) {
        return status;
    }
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
        if (now.seconds > 0) {
            now.samples_per_second = (double)now.samples / now.seconds;
            now.wait_share = now.wait_seconds / now.seconds;
        }
        stats_write(stats, &now, sizeof now);
    }
    if (transfer) {
        engine_get_stats(&loader->feed.engine, transfer);
    }
}
