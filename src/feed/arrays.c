#include "feed/arrays.h"

#include "feed/names.h"

#include <inttypes.h>

/* No mistake in a dtype or a shape makes a lone sample look like this many. */
#define AUTO_CUT_SAMPLES 16
#define HEADERS_AT_ONCE 256

typedef struct start {
    uint64_t sample;
    uint64_t offset;
} start;

typedef struct opener {
    arrays *arrays;
    const tw_arrays_options *options;
    const dataset *dataset;
    puller puller;
    buffer headers;
} opener;

tw_status arrays_check_options(const tw_arrays_options *options, tw_error *error)
{
    if (options->dtype && !dtype_named(options->dtype)) {
        return fail(error, TW_INVALID,
                    "the dtype is \"%s\"; expected a name like uint16 or float32", options->dtype);
    }
    bool sound = options->rank <= TW_RANK_MAX && (unsigned)options->split <= TW_SPLIT_NEVER;
    for (uint32_t i = 0; sound && options->shape && i < options->rank; i++) {
        sound = options->shape[i] > 0;
    }
    return sound
               ? TW_OK
               : fail(error, TW_INVALID, "a shape has up to %d sides, each 1 or more", TW_RANK_MAX);
}

static array_type row_of(const array_type *whole)
{
    array_type row = {whole->dtype, whole->rank - (whole->rank > 0)};
    memcpy(row.shape, whole->shape + 1, row.rank * sizeof *row.shape);
    return row;
}

/* Its rows are the samples, or it is one run of tokens. */
static bool can_cut(const array_type *whole, const array_type *sample)
{
    array_type row = row_of(whole);
    return whole->rank > 0 &&
           (array_equal(&row, sample) || (whole->rank == 1 && whole->dtype == sample->dtype));
}

static tw_status fail_other(const array_type *found, const array_type *sample, tw_error *error)
{
    char texts[2][ARRAY_TEXT_BYTES];
    return fail(error, TW_INVALID, "the array is %s, but the samples are %s",
                array_text(found, texts[0]), array_text(sample, texts[1]));
}

/* Settles the samples' type, and whether objects are cut, by the first object. */
static tw_status settle(opener *o, slice first, uint64_t mean_bytes, bool may_cut, tw_error *error)
{
    arrays *a = o->arrays;
    const tw_arrays_options *options = o->options;
    array_type whole = {0};
    a->has_headers = npy_has_magic(first) || !options->dtype;
    TRY(a->has_headers ? npy_parse(first, &whole, &(uint64_t){0}, error) : TW_OK);
    if (!a->has_headers && !options->shape) {
        return fail(error, TW_INVALID, "this is not a .npy file, so its samples need a shape");
    }
    a->is_cut = options->split == TW_SPLIT_ALWAYS;
    a->type = a->is_cut ? row_of(&whole) : whole;
    a->type.dtype = options->dtype ? dtype_named(options->dtype) : whole.dtype;
    if (options->shape) {
        a->type.rank = options->rank;
        memcpy(a->type.shape, options->shape, options->rank * sizeof *options->shape);
    }
    a->sample_bytes = array_bytes(&a->type);
    if (a->sample_bytes == 0 || a->sample_bytes == UINT64_MAX || a->type.rank > TW_RANK_MAX) {
        char text[ARRAY_TEXT_BYTES];
        return fail(error, TW_INVALID, "a sample cannot be %s", array_text(&a->type, text));
    }
    bool large = mean_bytes / a->sample_bytes >= AUTO_CUT_SAMPLES;
    if (options->split == TW_SPLIT_AUTO && may_cut) {
        a->is_cut = a->has_headers ? can_cut(&whole, &a->type) && !array_equal(&whole, &a->type) &&
                                         (large || whole.rank > a->type.rank)
                                   : large;
    }
    return !a->has_headers || a->is_cut || array_equal(&whole, &a->type)
               ? TW_OK
               : fail_other(&whole, &a->type, error);
}

static size_t start_bytes(const dataset *d, uint64_t object)
{
    return MIN(dataset_sample_bytes(d, object), NPY_HEADER_MAX_BYTES);
}

static tw_status read_header(opener *o, uint64_t object, uint64_t *header_bytes, tw_error *error)
{
    arrays *a = o->arrays;
    const dataset *d = o->dataset;
    if (object % HEADERS_AT_ONCE == 0) {
        for (uint64_t i = object; i < MIN(object + HEADERS_AT_ONCE, d->count); i++) {
            uintptr_t target = (uintptr_t)o->headers.data + (i - object) * NPY_HEADER_MAX_BYTES;
            TRY(slicer_add_ranges(&a->slicer, i, 0, start_bytes(d, i), target, &o->puller.ranges,
                                  error));
        }
        TRY(puller_run(&o->puller, error));
    }
    slice text = {o->headers.data + object % HEADERS_AT_ONCE * NPY_HEADER_MAX_BYTES,
                  start_bytes(d, object)};
    array_type whole;
    tw_status status = npy_parse(text, &whole, header_bytes, error);
    if (status == TW_OK && !can_cut(&whole, &a->type) && !array_equal(&whole, &a->type)) {
        status = fail_other(&whole, &a->type, error);
    }
    if (status == TW_OK && array_bytes(&whole) != dataset_sample_bytes(d, object) - *header_bytes) {
        status = fail(error, TW_CORRUPT, "the file's size is not what its .npy header says");
    }
    return dataset_blame(d, object, status, error);
}

/* An index or a README among raw shards would pass for tokens. Shards may end in a number. */
static tw_status check_kinds(const dataset *d, tw_error *error)
{
    char names[2][TW_KEY_BYTES];
    for (uint64_t i = 0; i < d->count; i++) {
        TRY(keys_get(d->keys, i, names[i > 0], error));
        slice first = name_extension(slice_of(names[0]));
        slice other = name_extension(slice_of(names[i > 0]));
        bool numbers = first.size > 0 && other.size > 0 &&
                       strspn(first.data, "0123456789") == first.size &&
                       strspn(other.data, "0123456789") == other.size;
        if (!numbers && !slice_equal(first, other)) {
            return fail(error, TW_INVALID,
                        "%s and %s are of different kinds; choose the samples' with a glob, like "
                        "\"*.bin\"",
                        names[0], names[1]);
        }
    }
    return TW_OK;
}

static tw_status cut_objects(opener *o, tw_error *error)
{
    arrays *a = o->arrays;
    const dataset *d = o->dataset;
    TRY(a->has_headers || d->patterns.size > 0 ? TW_OK : check_kinds(d, error));
    a->slicer.dataset = d;
    for (uint64_t i = 0; i < d->count; i++) {
        TRY(slicer_add_object(&a->slicer, i, true, error));
    }
    for (uint64_t i = 0; i < d->count; i++) {
        start s = {a->count, 0};
        TRY(a->has_headers ? read_header(o, i, &s.offset, error) : TW_OK);
        uint64_t bytes = dataset_sample_bytes(d, i) - s.offset;
        if (bytes % a->type.dtype->bytes != 0) {
            error_set(error, TW_CORRUPT, "its %" PRIu64 " bytes are no whole number of %s", bytes,
                      a->type.dtype->name);
            return dataset_blame(d, i, TW_CORRUPT, error);
        }
        a->count += bytes / a->sample_bytes;
        buffer_append(&a->starts, &s, sizeof s);
    }
    buffer_append(&a->starts, &(start){a->count, 0}, sizeof(start));
    TRY(a->starts.failed ? fail_memory(error) : TW_OK);
    if (a->count == 0 || a->count > DATASET_SAMPLES_MAX) {
        return fail(error, TW_INVALID,
                    "the objects hold %" PRIu64 " samples of %" PRIu64 " bytes; expected 1 to %u",
                    a->count, a->sample_bytes, DATASET_SAMPLES_MAX);
    }
    return TW_OK;
}

static tw_status check_size(opener *o, uint64_t object, tw_error *error)
{
    const arrays *a = o->arrays;
    const dataset *d = o->dataset;
    uint64_t size = dataset_sample_bytes(d, object);
    uint64_t extra = size - a->sample_bytes;
    if (a->has_headers ? extra > 0 && extra <= NPY_HEADER_MAX_BYTES : extra == 0) {
        return TW_OK;
    }
    slice text = {o->headers.data, start_bytes(d, object)};
    if (a->has_headers) {
        TRY(puller_read(&o->puller, object, 0, text.size, o->headers.data, error));
        TRY(dataset_blame(d, object, arrays_check_header(a, text, error), error));
    }
    char type[ARRAY_TEXT_BYTES];
    error_set(error, TW_INVALID, "it has %" PRIu64 " bytes, but a sample of %s has %" PRIu64 "%s",
              size, array_text(&a->type, type), a->sample_bytes,
              size / 2 >= a->sample_bytes ? "; `split` cuts objects into samples" : "");
    return dataset_blame(d, object, TW_INVALID, error);
}

static tw_status open_with(opener *o, const uint32_t *members, size_t stride, uint64_t count,
                           tw_error *error)
{
    const dataset *d = o->dataset;
    if (members && o->options->split == TW_SPLIT_ALWAYS) {
        return fail(error, TW_INVALID, "a sample's field cannot be split into samples");
    }
    uint64_t first = members ? members[0] : 0;
    if (!buffer_reserve(&o->headers, (size_t)HEADERS_AT_ONCE * NPY_HEADER_MAX_BYTES)) {
        return fail_memory(error);
    }
    slice text = {o->headers.data, start_bytes(d, first)};
    TRY(puller_read(&o->puller, first, 0, text.size, o->headers.data, error));
    TRY(dataset_blame(d, first, settle(o, text, d->bytes / d->count, !members, error), error));
    if (o->arrays->is_cut) {
        return cut_objects(o, error);
    }
    for (uint64_t i = 0; i < count; i++) {
        TRY(check_size(o, members ? members[i * stride] : i, error));
    }
    return TW_OK;
}

tw_status arrays_open(arrays *a, const tw_arrays_options *options, const dataset *d,
                      const uint32_t *members, size_t stride, uint64_t count, interrupter stop,
                      tw_error *error)
{
    opener o = {a, options, d};
    tw_status status = puller_open(&o.puller, d, stop, error);
    status = status == TW_OK ? open_with(&o, members, stride, count, error) : status;
    puller_close(&o.puller);
    buffer_free(&o.headers);
    return status;
}

void arrays_close(arrays *a)
{
    slicer_free(&a->slicer);
    buffer_free(&a->starts);
}

uint32_t arrays_locate(const arrays *a, uint64_t sample, uint64_t *offset, uint64_t *following)
{
    const start *starts = BUFFER_ITEMS(a->starts, start);
    size_t low = 0;
    for (size_t high = BUFFER_COUNT(a->starts, start) - 1; high - low > 1;) {
        *(starts[(low + high) / 2].sample <= sample ? &low : &high) = (low + high) / 2;
    }
    *offset = starts[low].offset + (sample - starts[low].sample) * a->sample_bytes;
    *following = starts[low + 1].sample - sample;
    return (uint32_t)low;
}

tw_status arrays_check_header(const arrays *a, slice header, tw_error *error)
{
    array_type found;
    uint64_t header_bytes = 0;
    TRY(npy_parse(header, &found, &header_bytes, error));
    TRY(array_equal(&found, &a->type) ? TW_OK : fail_other(&found, &a->type, error));
    return header_bytes == header.size
               ? TW_OK
               : fail(error, TW_CORRUPT, "the file's size is not what its .npy header says");
}
