#include "feed/sample_loader.h"

#include "base/clock.h"
#include "feed/scanned.h"
#include "feed/setup.h"
#include "feed/state.h"

#include <stdlib.h>

static bool is_asked_for(const tw_loader_options *options)
{
    return true;
}

static tw_status open_samples(loader_request *request, void **loader, tw_error *error)
{
    sample_loader *l = *loader = calloc(1, sizeof *l);
    return l ? feed_open(&l->feed, &l->prefetcher, request, error) : fail_memory(error);
}

static void close_samples(void *loader)
{
    sample_loader *l = loader;
    feed_close(&l->feed, &l->prefetcher);
    free(l);
}

static void describe(const void *loader, loader_facts *facts)
{
    const feed *f = &((const sample_loader *)loader)->feed;
    *facts = (loader_facts){f->gpu, f->samples.count, f->order.epoch_batches,
                            .warning = samples_warning(&f->samples)};
}

static const char *class_name(const void *loader, uint32_t label)
{
    const feed *f = &((const sample_loader *)loader)->feed;
    return class_list_count(&f->classes) > 0 ? class_list_name(&f->classes, label)
                                             : samples_class(&f->samples, label);
}

static void start_epoch(void *loader, uint64_t epoch)
{
    sample_loader *l = loader;
    order *o = &l->feed.order;
    prefetch_stop(&l->prefetcher);
    if (l->stage != LOADED || o->epoch != epoch) {
        order_set_epoch(o, epoch);
    }
    l->stage = UNDER_WAY;
    l->batches_done = o->now.batches_done;
    prefetch_start(&l->prefetcher);
}

/* An order like the loader's, at the start of an epoch. */
static order fresh_order(const sample_loader *l, uint64_t epoch)
{
    order o = l->feed.order;
    o.past = o.holes = (buffer){0};
    order_set_epoch(&o, epoch);
    return o;
}

static tw_status save_state(void *loader, uint64_t epoch, json_t **state, tw_error *error)
{
    const sample_loader *l = loader;
    const feed *f = &l->feed;
    order fresh = fresh_order(l, epoch);
    bool begun = l->stage != BETWEEN_EPOCHS && f->order.epoch == epoch;
    *state = state_make(&f->samples, begun ? &f->order : &fresh, begun ? l->batches_done : 0, 0);
    return *state ? TW_OK : fail_memory(error);
}

/* Takes over an order, and resumes it from `state` unless that is NULL. After a failure the loader
 * keeps the order that it had. */
static tw_status replace_order(sample_loader *l, order o, json_t *state, tw_error *error)
{
    feed *f = &l->feed;
    tw_status status = state ? state_load(&f->samples, &o, state, error) : TW_OK;
    if (status != TW_OK) {
        order_free(&o);
        return status;
    }
    prefetch_stop(&l->prefetcher);
    order_free(&f->order);
    f->order = o;
    f->route.shared_by_ranks = o.options.world_size > 1;
    l->batches_done = o.now.batches_done;
    return TW_OK;
}

static tw_status load_state(void *loader, json_t *states, uint64_t *epoch, tw_error *error)
{
    sample_loader *l = loader;
    TRY(replace_order(l, fresh_order(l, 0), json_array_get(states, 0), error));
    l->stage = LOADED;
    *epoch = l->feed.order.epoch;
    return TW_OK;
}

static tw_status set_ranks(void *loader, uint32_t rank, uint32_t world_size, tw_error *error)
{
    sample_loader *l = loader;
    order o = fresh_order(l, l->feed.order.epoch);
    order_set_ranks(&o, rank, world_size);
    if (l->stage == BETWEEN_EPOCHS) {
        return replace_order(l, o, NULL, error);
    }
    /* The epoch goes on as it would in a new job with these ranks. */
    json_t *state = NULL;
    TRY(save_state(l, o.epoch, &state, error));
    tw_status status = replace_order(l, o, state, error);
    json_decref(state);
    if (status == TW_OK && l->stage == UNDER_WAY) {
        prefetch_start(&l->prefetcher);
    }
    return status;
}

static tw_status next_batch(void *loader, int timeout_ms, tw_batch **batch, int64_t *waited_ns,
                            tw_error *error)
{
    sample_loader *l = loader;
    TRY(prefetch_next(&l->prefetcher, timeout_ms, batch, waited_ns, error));
    l->stage = *batch ? l->stage : BETWEEN_EPOCHS;
    l->batches_done += *batch != NULL;
    return TW_OK;
}

static void get_stats(void *loader, tw_loader_stats *stats, tw_transfer_stats *transfer)
{
    sample_loader *l = loader;
    stats->cpu_seconds += (double)l->prefetcher.cpu_ns / NS_PER_S;
    decoding_add_stats(&l->feed.decoding, stats);
    engine_get_stats(&l->feed.engine, l->feed.samples.dataset, transfer);
    if (l->feed.scanned) {
        add_requests(transfer, &(tw_transfer_stats){0}, &l->feed.scanned->counted);
    }
}

const loader_ops samples_loader = {
    .is_asked_for = is_asked_for,
    .open = open_samples,
    .close = close_samples,
    .describe = describe,
    .class_name = class_name,
    .set_ranks = set_ranks,
    .start = start_epoch,
    .next = next_batch,
    .save_state = save_state,
    .load_state = load_state,
    .get_stats = get_stats,
};
