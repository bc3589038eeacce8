#include "feed/formats/samples.h"

#include "base/interrupt.h"
#include "base/options.h"
#include "feed/formats/selection.h"

/* Their folders only sort the files, and nobody trains on those labels. */
static bool are_tokens(const arrays *a)
{
    return a->is_cut && a->type.rank == 1 && strchr("iu", a->type.dtype->kind);
}

static tw_status open_samples(samples *s, const samples_request *request, tw_error *error)
{
    const tw_loader_options *options = request->options;
    tw_arrays_options as_arrays;
    TRY(options_read(&as_arrays, options->arrays, error));
    TRY(arrays_check_options(&as_arrays, error));
    TRY(selection_make(s, request, options->arrays && !as_arrays.dtype, error));

    const dataset *d = s->dataset;
    unsigned stride = MAX(s->fields.count, 1);
    s->count = s->fields.count > 0 ? fields_samples(&s->fields) : d->count;
    if (options->arrays) {
        interrupter stop = {options->interrupted, options->interrupted_context};
        TRY(arrays_open(&s->arrays, &as_arrays, d, BUFFER_ITEMS(s->fields.members, uint32_t),
                        stride, s->count, stop, &s->notes, error));
    }
    s->count = s->arrays.is_cut ? s->arrays.count : s->count;
    s->bytes = s->arrays.is_cut ? s->count * s->arrays.sample_bytes : d->bytes - d->extra_bytes;
    s->columns = stride + samples_have_headers(s);
    s->are_objects = s->fields.count == 0 && !s->arrays.has_headers && !s->arrays.is_cut;
    if (are_tokens(&s->arrays)) {
        notes_forget_labels(&s->notes);
    }
    TRY(notes_write(&s->notes, &s->warning, error));
    uint64_t pieces = s->count * s->columns + s->bytes / (s->arrays.is_cut ? SLICE_BYTES : MIB);
    return dataset_use_cache(s->dataset, options->cache_dir, options->cache_bytes, pieces, error);
}

tw_status samples_open(samples *s, const samples_request *request, tw_error *error)
{
    interrupter stop = {request->options->interrupted, request->options->interrupted_context};
    interrupter outer = interrupt_watch(stop);
    tw_status status = open_samples(s, request, error);
    interrupt_watch(outer);
    /* It may have said yes to work that went on to its end. */
    return status == TW_OK ? interrupter_check(stop, error) : status;
}

void samples_close(samples *s)
{
    arrays_close(&s->arrays);
    buffer_free(&s->fields.members);
    buffer_free(&s->warning);
    labels_free(&s->labels);
    dataset_close(s->dataset);
}

/* Neighbours in a stored object share their blocks, which are then verified once. A remote one's
 * stay apart, so that its cache is asked for the same ranges in every order. */
static tw_status add_records(samples *s, const uint32_t *numbers, const uint64_t *places,
                             size_t count, uint64_t base, buffer *ranges, tw_error *error)
{
    arrays *a = &s->arrays;
    bool joins = !s->dataset->ops->caches_by_range;
    for (size_t i = 0, run = 0; i < count; i += run) {
        uint64_t offset = 0;
        uint64_t following = 0;
        uint32_t object = arrays_locate(a, numbers[i], &offset, &following);
        run = 1;
        while (joins && run < MIN(following, count - i) && numbers[i + run] == numbers[i] + run &&
               places[i + run] == places[i] + run * a->sample_bytes) {
            run++;
        }
        TRY(slicer_add_ranges(&a->slicer, object, offset, run * a->sample_bytes, base + places[i],
                              ranges, error));
    }
    return TW_OK;
}

/* The bytes of an object from `first` to `end`. With `verify` that is its tail, and the checksum
 * covers all of it. */
static void add_part(const dataset *d, uint32_t object, uint64_t first, uint64_t end, bool verify,
                     uint64_t target, buffer *ranges)
{
    uint64_t start = 0;
    for (const location *l = dataset_first(d, object); l && start < end; l = dataset_next(d, l)) {
        uint32_t skipped = (uint32_t)MIN(first - MIN(first, start), l->size);
        uint32_t size = (uint32_t)MIN(l->size, end - start);
        range r = {l->offset + skipped, target, l->file, size - skipped, .sample = object};
        if (verify) {
            r = (range){l->offset, target, l->file, size, l->crc, CHECK_VERIFY, skipped, 0, object};
        }
        buffer_append(ranges, &r, sizeof r);
        target += size - skipped;
        start += l->size;
    }
}

tw_status samples_add_ranges(samples *s, unsigned column, const uint32_t *numbers,
                             const uint64_t *places, size_t count, uint64_t base, buffer *ranges,
                             tw_error *error)
{
    const dataset *d = s->dataset;
    if (s->arrays.is_cut) {
        return add_records(s, numbers, places, count, base, ranges, error);
    }
    if (s->are_objects) {
        for (size_t i = 0; i < count; i++) {
            ranges_add_sample(ranges, d, numbers[i], base + places[i]);
        }
        return TW_OK;
    }
    bool in_parts = samples_have_headers(s) && (column == 0 || column + 1 == s->columns);
    for (size_t i = 0; i < count; i++) {
        uint32_t object = samples_object(s, numbers[i], column);
        if (!in_parts) {
            ranges_add_sample(ranges, d, object, base + places[i]);
            continue;
        }
        uint64_t size = dataset_sample_bytes(d, object);
        uint64_t header_bytes = size - s->arrays.sample_bytes;
        add_part(d, object, column == 0 ? header_bytes : 0, column == 0 ? size : header_bytes,
                 column == 0 && d->ops->is_checksummed, base + places[i], ranges);
    }
    return TW_OK;
}
