/* The loader's public face: its epochs, its state and its statistics. */
#include "base/clock.h"
#include "base/options.h"
#include "feed/scanned.h"
#include "feed/setup.h"
#include "feed/state.h"

#include <stdlib.h>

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

tw_status tw_loader_open(const char *address, const tw_loader_options *options, tw_loader **opened,
                         tw_error *error)
{
    *opened = NULL;
    tw_loader *loader = calloc(1, sizeof *loader);
    if (!loader) {
        return fail_memory(error);
    }
    tw_status status = feed_open(&loader->feed, &loader->prefetcher, address, options, error);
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
    feed_close(&loader->feed, &loader->prefetcher);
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
    const feed *f = &loader->feed;
    return class_list_count(&f->classes) > 0 ? class_list_name(&f->classes, label)
                                             : samples_class(&f->samples, label);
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
    TRY(feed_check_rank(rank, world_size, error));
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
        decoding_add_stats(&loader->feed.decoding, &now);
        if (now.seconds > 0) {
            now.samples_per_second = (double)now.samples / now.seconds;
            now.wait_share = now.wait_seconds / now.seconds;
        }
        stats_write(stats, &now);
    }
    if (transfer) {
        tw_transfer_stats now = {.struct_size = sizeof now};
        engine_get_stats(&loader->feed.engine, loader->feed.samples.dataset, &now);
        if (loader->feed.scanned) {
            const tw_transfer_stats *before = &loader->feed.scanned->counted;
            now.s3_requests -= before->s3_requests;
            now.s3_retries -= before->s3_retries;
            now.s3_bytes -= before->s3_bytes;
            now.cached_bytes -= before->cached_bytes;
        }
        stats_write(transfer, &now);
    }
}
