/* The loader's public face, which is the same for every kind in loader_kind.h. */
#include "base/clock.h"
#include "base/fork.h"
#include "base/options.h"
#include "feed/batch.h"
#include "feed/loader_kind.h"

#include <stdlib.h>

#define DEFAULT_BATCH_SIZE 256
#define BATCH_SIZE_MAX (1U << 24)

/* The first that is asked for is taken, and the last takes any options. */
extern const loader_ops tokens_loader, mixed_loader, samples_loader;
static const loader_ops *const kinds[] = {&tokens_loader, &mixed_loader, &samples_loader};

struct tw_loader {
    const loader_ops *ops;
    void *own;
    const gpu *gpu;
    unsigned fork_generation;
    tw_loader_stats stats;
    int64_t counted_ns; /* up to when `stats.seconds` has counted */
    char *state;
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
    if (options->manifest && (options->source || options->mix)) {
        return fail(error, TW_INVALID, "a source has its own manifest; give that to the scan");
    }
    if ((unsigned)options->shuffle > TW_SHUFFLE_SHORT_BLOCKS) {
        return fail(error, TW_INVALID, "there is no shuffle number %d", (int)options->shuffle);
    }
    return TW_OK;
}

static loader_facts facts_of(const tw_loader *loader)
{
    loader_facts facts;
    loader->ops->describe(loader->own, &facts);
    return facts;
}

tw_status tw_loader_open(const char *address, const tw_loader_options *options, tw_loader **opened,
                         tw_error *error)
{
    *opened = NULL;
    loader_request request = {address};
    TRY(read_options(options, &request.options, &request.transfer, error));
    if (request.options.shuffle == TW_SHUFFLE_SHORT_BLOCKS) {
        request.options.shuffle = TW_SHUFFLE_BLOCKS;
        request.wants_short_blocks = true;
    }
    tw_loader *loader = calloc(1, sizeof *loader);
    if (!loader) {
        return fail_memory(error);
    }
    size_t kind = 0;
    while (kind + 1 < COUNT_OF(kinds) && !kinds[kind]->is_asked_for(&request.options)) {
        kind++;
    }
    loader->ops = kinds[kind];
    loader->fork_generation = fork_generation();
    tw_status status = loader->ops->open(&request, &loader->own, error);
    if (status != TW_OK) {
        tw_loader_close(loader);
        return status;
    }
    loader->gpu = facts_of(loader).gpu;
    *opened = loader;
    return TW_OK;
}

static tw_status check_not_forked(const tw_loader *loader, tw_error *error)
{
    return loader->fork_generation == fork_generation() ? TW_OK : fail_inherited(error, "a loader");
}

void tw_loader_close(tw_loader *loader)
{
    if (!loader || check_not_forked(loader, NULL) != TW_OK) {
        return;
    }
    if (loader->own) {
        loader->ops->close(loader->own);
    }
    free(loader->state);
    free(loader);
}

uint64_t tw_loader_samples(const tw_loader *loader)
{
    return facts_of(loader).samples;
}

uint64_t tw_loader_batches(const tw_loader *loader)
{
    return facts_of(loader).batches;
}

const char *tw_loader_class(const tw_loader *loader, uint32_t label)
{
    return loader->ops->class_name ? loader->ops->class_name(loader->own, label) : NULL;
}

const char *tw_loader_warning(const tw_loader *loader)
{
    return facts_of(loader).warning;
}

void tw_loader_start(tw_loader *loader, uint64_t epoch)
{
    if (check_not_forked(loader, NULL) == TW_OK) {
        loader->ops->start(loader->own, epoch);
        loader->counted_ns = monotonic_ns();
    }
}

tw_status tw_loader_save_state(tw_loader *loader, uint64_t epoch, const char **state,
                               tw_error *error)
{
    json_t *json = NULL;
    TRY(loader->ops->save_state(loader->own, epoch, &json, error));
    free(loader->state);
    *state = loader->state = json_dumps(json, JSON_PRESERVE_ORDER);
    json_decref(json);
    return *state ? TW_OK : fail_memory(error);
}

/* Ranks differ only in their number, and in where their streams stand. */
static bool is_same_step(json_t *state, const json_t *other)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (state, key, value) {
        if (strcmp(key, "rank") != 0 && strcmp(key, "streams") != 0 &&
            !json_equal(value, json_object_get(other, key))) {
            return false;
        }
    }
    return true;
}

static tw_status check_states(const json_t *states, tw_error *error)
{
    if (states && json_array_size(states) == 0) {
        return fail(error, TW_INVALID, "the list has no state");
    }
    for (size_t i = 0; i == 0 || i < json_array_size(states); i++) {
        if (!json_is_object(json_array_get(states, i))) {
            return fail(error, TW_INVALID, "this is not a loader's state");
        }
        if (!is_same_step(json_array_get(states, i), json_array_get(states, 0))) {
            return fail(error, TW_INVALID,
                        "the list's states 0 and %zu are of different steps or runs; save them "
                        "after all ranks have taken equally many batches",
                        i);
        }
    }
    return TW_OK;
}

tw_status tw_loader_load_state(tw_loader *loader, const char *state, uint64_t *epoch,
                               tw_error *error)
{
    TRY(check_not_forked(loader, error));
    json_t *states = json_loads(state ? state : "", 0, NULL);
    states = json_is_object(states) ? json_pack("[o]", states) : states;
    tw_status status = check_states(states, error);
    if (status == TW_OK) {
        status = loader->ops->load_state(loader->own, states, epoch, error);
    }
    json_decref(states);
    return status;
}

tw_status tw_loader_set_ranks(tw_loader *loader, uint32_t rank, uint32_t world_size,
                              tw_error *error)
{
    TRY(check_not_forked(loader, error));
    TRY(check_rank(rank, world_size, error));
    return loader->ops->set_ranks(loader->own, rank, world_size, error);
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
    tw_status status = loader->ops->next(loader->own, timeout_ms, batch, &waited_ns, error);
    tw_loader_stats *stats = &loader->stats;
    if (waited_ns > 0 && !consumer_has_work(loader->gpu, stream)) {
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
    const tw_batch_view *view = tw_batch_get(*batch);
    stats->skipped += view->skipped;
    stats->samples += view->count;
    stats->bytes += batch_field_bytes(*batch);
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
    tw_loader_stats now = loader->stats;
    tw_transfer_stats moved = {sizeof moved};
    loader->ops->get_stats(loader->own, &now, &moved);
    if (now.seconds > 0) {
        now.samples_per_second = (double)now.samples / now.seconds;
        now.wait_share = now.wait_seconds / now.seconds;
    }
    if (stats) {
        stats_write(stats, &now);
    }
    if (transfer) {
        stats_write(transfer, &moved);
    }
}

bool tw_loader_get_mix_stats(tw_loader *loader, uint32_t source, tw_mix_stats *stats)
{
    tw_mix_stats now = {0};
    if (!loader->ops->get_mix_stats || !loader->ops->get_mix_stats(loader->own, source, &now)) {
        return false;
    }
    stats_write(stats, &now);
    return true;
}
