/* Any samples, in any order, into the caller's memory: what a map-style dataset needs. */
#include "base/fork.h"
#include "base/interrupt.h"
#include "base/options.h"
#include "base/warning.h"
#include "feed/open.h"
#include "feed/state.h"
#include "source/dataset_manifest.h"
#include "transfer/host_reader.h"

#include <inttypes.h>
#include <stdlib.h>

struct tw_dataset {
    samples samples;
    interrupter stop;
    unsigned fork_generation;
    host_reader reader; /* opened by the first read of this generation */
    bool has_reader;
    tw_error unsized; /* why tw_dataset_size has given 0; the next read fails with it */
};

/* How a saved listing starts. The source's own listing follows, if it has one. */
typedef struct identity {
    char mark[8];
    uint64_t count;
    uint64_t names_digest;
    uint64_t versions_digest;
} identity;

#define LISTING_MARK "twlist1"

static identity identity_of(const samples *s)
{
    return (identity){LISTING_MARK, s->count, state_names_digest(s), s->dataset->versions_digest};
}

static tw_status open_dataset(tw_dataset *d, const char *address, const tw_loader_options *options,
                              slice saved, tw_error *error)
{
    tw_loader_options given;
    tw_transfer_options transfer;
    TRY(options_read(&given, options, error));
    TRY(options_read(&transfer, given.transfer, error));
    if (given.images || given.arrays || given.decodings) {
        return fail(error, TW_INVALID, "%s: a dataset gives bytes; only a loader decodes", address);
    }
    given.world_size = 1; /* it belongs to no rank */
    d->stop = (interrupter){given.interrupted, given.interrupted_context};
    samples_request request = {address, transfer.store, &given, true};
    if (saved.size > 0) {
        if (saved.size < sizeof(identity) || !slice_starts_with(saved, slice_of(LISTING_MARK))) {
            return fail(error, TW_INVALID, "%s: the listing is not from tw_dataset_save", address);
        }
        request.listing = slice_from(saved, sizeof(identity));
    }
    TRY(samples_open(&d->samples, &request, error));
    identity found = identity_of(&d->samples);
    if (saved.size > 0 && memcmp(&found, saved.data, sizeof found) != 0) {
        return fail(error, TW_CHANGED, "%s: the dataset has changed since it was opened", address);
    }
    dataset_share_with_children(d->samples.dataset);
    /* A loader reports a fallback in its statistics, but a dataset has none. */
    tw_transfer_stats stats = {0};
    dataset_add_stats(d->samples.dataset, &stats);
    if (stats.fallbacks > 0) {
        warning_print("%s", stats.fallback_reason);
    }
    return TW_OK;
}

tw_status tw_dataset_open(const char *address, const tw_loader_options *options,
                          const void *listing, size_t listing_size, tw_dataset **opened,
                          tw_error *error)
{
    tw_dataset *d = *opened = calloc(1, sizeof *d);
    if (!d) {
        return fail_memory(error);
    }
    d->fork_generation = fork_generation();
    tw_status status = open_dataset(d, address, options, (slice){listing, listing_size}, error);
    if (status != TW_OK) {
        tw_dataset_close(d);
        *opened = NULL;
    }
    return status;
}

void tw_dataset_close(tw_dataset *d)
{
    if (d && d->fork_generation == fork_generation()) {
        host_reader_close(&d->reader);
        samples_close(&d->samples);
        free(d);
    }
}

tw_status tw_dataset_save(const tw_dataset *d, void **listing, size_t *size, tw_error *error)
{
    identity start = identity_of(&d->samples);
    buffer rest = {0};
    const dataset *listed = d->samples.dataset;
    tw_status status = listed->ops->save_listing ? dataset_need_all(listed, error) : TW_OK;
    if (status == TW_OK) {
        status = dataset_save_listing(listed, &rest, error);
    }
    *size = sizeof start + rest.size;
    *listing = status == TW_OK ? malloc(*size) : NULL;
    if (*listing) {
        memcpy(mempcpy(*listing, &start, sizeof start), rest.size ? rest.data : "", rest.size);
    } else if (status == TW_OK) {
        status = fail_memory(error);
    }
    buffer_free(&rest);
    return status;
}

uint64_t tw_dataset_samples(const tw_dataset *d)
{
    return d->samples.count;
}

const char *tw_dataset_class(const tw_dataset *d, uint32_t label)
{
    return samples_class(&d->samples, label);
}

const char *tw_dataset_warning(const tw_dataset *d)
{
    return samples_warning(&d->samples);
}

uint64_t tw_dataset_size(const tw_dataset *d, uint64_t sample, uint32_t column)
{
    const samples *s = &d->samples;
    if (sample >= s->count || column >= s->columns || d->unsized.status != TW_OK) {
        return 0;
    }
    tw_error cause;
    if (samples_need(s, &sample, 1, &cause) != TW_OK) {
        ((tw_dataset *)d)->unsized = cause;
        return 0;
    }
    return samples_bytes(s, sample, column);
}

static tw_status check_number(const samples *s, uint64_t sample, tw_error *error)
{
    if (sample >= s->count) {
        return fail(error, TW_INVALID, "a dataset of %" PRIu64 " samples has no sample %" PRIu64,
                    s->count, sample);
    }
    return TW_OK;
}

tw_status tw_dataset_key(const tw_dataset *d, uint64_t sample, char key[TW_KEY_BYTES],
                         tw_error *error)
{
    const samples *s = &d->samples;
    TRY(check_number(s, sample, error));
    TRY(samples_need(s, &sample, 1, error));
    return keys_get(s->dataset->keys, samples_object(s, sample, 0), key, error);
}

static tw_status open_reader(tw_dataset *d, tw_error *error)
{
    /* Its connections and its io_uring are the parent's too, and even closing them would show. */
    if (d->fork_generation != fork_generation()) {
        d->reader = (host_reader){0};
        d->has_reader = false;
        d->fork_generation = fork_generation();
        TRY(dataset_after_fork(d->samples.dataset, error));
    }
    if (!d->has_reader) {
        host_reader_close(&d->reader); /* what a failed open has left */
        TRY(host_reader_open(&d->reader, d->samples.dataset, d->stop, error));
        d->has_reader = true;
    }
    return TW_OK;
}

/* `places` is room for `count` addresses. */
static tw_status read_samples(tw_dataset *d, const uint64_t *numbers, size_t count,
                              void *const *memory, int64_t *found, uint64_t *places,
                              tw_error *error)
{
    samples *s = &d->samples;
    if (d->unsized.status != TW_OK) {
        tw_status status = error_copy(error, &d->unsized);
        d->unsized.status = TW_OK;
        return status;
    }
    for (size_t i = 0; i < count; i++) {
        TRY(check_number(s, numbers[i], error));
    }
    TRY(open_reader(d, error));
    TRY(samples_need(s, numbers, count, error));
    for (unsigned column = 0; column < s->columns; column++) {
        for (size_t i = 0; i < count; i++) {
            places[i] = (uintptr_t)memory[i * s->columns + column];
        }
        TRY(samples_add_ranges(s, column, numbers, places, count, 0, &d->reader.ranges, error));
    }
    TRY(host_reader_run(&d->reader, error));
    for (size_t i = 0; found && i < count; i++) {
        found[i] = labels_of(&s->labels, samples_object(s, numbers[i], 0));
        if (s->fields.labelled) {
            slice text = {memory[i * s->columns + s->fields.label],
                          samples_bytes(s, numbers[i], s->fields.label)};
            TRY(samples_blame(s, numbers[i], s->fields.label,
                              fields_parse_label(text, &found[i], error), error));
        }
    }
    return TW_OK;
}

tw_status tw_dataset_read(tw_dataset *d, const uint64_t *wanted, size_t count, void *const *memory,
                          int64_t *found, tw_error *error)
{
    uint64_t *places = calloc(count + 1, sizeof *places);
    if (!places) {
        return fail_memory(error);
    }
    interrupter outer = interrupt_watch(d->stop);
    tw_status status = read_samples(d, wanted, count, memory, found, places, error);
    interrupt_watch(outer);
    free(places);
    return status;
}
