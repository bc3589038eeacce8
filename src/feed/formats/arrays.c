/* The format of arrays: the first field of each sample is a whole object, which holds one array of
 * the same type and shape as all others. Objects that hold many go to records.c instead.
 *
 * The objects may be millions, so their .npy headers are not read at the start. Each travels with
 * its batch, as the check column. */
#include "base/options.h"
#include "base/text.h"
#include "feed/formats/converted.h"
#include "feed/formats/records.h"

#include <inttypes.h>

/* No mistake in a dtype or a shape makes a lone sample look like this many. */
#define AUTO_CUT_SAMPLES 16

/* Of so many objects, the headers are looked at before the first batch. */
#define LOCAL_HEADERS_PROBED 1024
#define REMOTE_HEADERS_PROBED 32

extern const format_ops grouped_format;

static bool accepts(const samples *s, const tw_loader_options *options)
{
    return options->arrays;
}

/* Reads as much of an object as a header may take. */
static tw_status read_start(samples *s, uint64_t object, char text[NPY_HEADER_MAX_BYTES],
                            slice *start, tw_error *error)
{
    *start = (slice){text, MIN(dataset_sample_bytes(s->dataset, object), NPY_HEADER_MAX_BYTES)};
    return samples_read(s, object, 0, start->size, text, error);
}

/* Sets the samples' type, and says whether objects are cut, going by the first object. */
static tw_status choose_type(samples *s, const tw_arrays_options *options, slice first, bool is_npy,
                             bool *is_cut, tw_error *error)
{
    array_type whole = {0};
    if (is_npy) {
        TRY(npy_parse(first, &whole, &(uint64_t){0}, error));
    } else if (!options->shape) {
        return fail(error, TW_INVALID, "this is not a .npy file, so its samples need a shape");
    }
    *is_cut = options->split == TW_SPLIT_ALWAYS;
    s->type = *is_cut ? array_row(&whole) : whole;
    s->type.dtype = options->dtype ? dtype_named(options->dtype) : whole.dtype;
    if (options->shape) {
        s->type.rank = options->rank;
        memcpy(s->type.shape, options->shape, options->rank * sizeof *options->shape);
    }
    s->sample_bytes = array_bytes(&s->type);
    if (s->sample_bytes == 0 || s->sample_bytes == UINT64_MAX || s->type.rank > TW_RANK_MAX) {
        char text[ARRAY_TEXT_BYTES];
        return fail(error, TW_INVALID, "a sample cannot be %s", array_text(&s->type, text));
    }
    bool differs = is_npy && !array_equal(&whole, &s->type);
    if (options->split == TW_SPLIT_AUTO && s->fields.count == 0) {
        bool large = s->dataset->bytes / s->dataset->count / s->sample_bytes >= AUTO_CUT_SAMPLES;
        *is_cut = is_npy ? differs && array_can_cut(&whole, &s->type) &&
                               (large || whole.rank > s->type.rank)
                         : large;
    }
    return differs && !*is_cut ? array_fail_other(&whole, &s->type, error) : TW_OK;
}

/* `header` is all that an object holds before its last `sample_bytes`. */
static tw_status check_header(const samples *s, slice header, tw_error *error)
{
    array_type found;
    uint64_t header_bytes = 0;
    TRY(npy_parse(header, &found, &header_bytes, error));
    if (!array_equal(&found, &s->type)) {
        return array_fail_other(&found, &s->type, error);
    }
    return header_bytes == header.size ? TW_OK : npy_fail_size(error);
}

static tw_status check_size(samples *s, uint64_t object, tw_error *error)
{
    const dataset *d = s->dataset;
    uint64_t size = dataset_sample_bytes(d, object);
    uint64_t extra = size - s->sample_bytes;
    if (s->has_check_column ? extra > 0 && extra <= NPY_HEADER_MAX_BYTES : extra == 0) {
        return TW_OK;
    }
    char text[NPY_HEADER_MAX_BYTES];
    if (s->has_check_column) {
        slice start;
        TRY(read_start(s, object, text, &start, error));
        TRY(dataset_blame(d, object, check_header(s, start, error), error));
    }
    error_set(error, TW_INVALID, "it has %" PRIu64 " bytes, but a sample of %s has %" PRIu64 "%s",
              size, array_text(&s->type, text), s->sample_bytes,
              size / 2 >= s->sample_bytes ? "; `split` cuts objects into samples" : "");
    return dataset_blame(d, object, TW_INVALID, error);
}

/* TW_UNSUPPORTED if an array must be converted, unless the dataset does that already. */
static tw_status open_objects(samples *s, tw_arrays_options options, bool is_converted,
                              tw_error *error)
{
    const dataset *d = s->dataset;
    uint64_t first = fields_object(&s->fields, 0, 0);
    char text[NPY_HEADER_MAX_BYTES];
    slice start;
    TRY(read_start(s, first, text, &start, error));
    bool is_npy = npy_has_magic(start) || !options.dtype;
    bool is_cut = false;
    TRY(dataset_blame(d, first, choose_type(s, &options, start, is_npy, &is_cut, error), error));
    if (is_cut && is_converted) {
        converted_keep_arrays(s);
    }
    if (is_cut) {
        return records_open(s, start, is_npy, error);
    }
    if (is_npy && !is_converted &&
        converted_is_needed(s, d->ops->is_remote ? REMOTE_HEADERS_PROBED : LOCAL_HEADERS_PROBED)) {
        return TW_UNSUPPORTED;
    }
    s->has_check_column = is_npy;
    s->columns += is_npy;
    for (uint64_t i = 0; i < s->count; i++) {
        TRY(check_size(s, fields_object(&s->fields, i, 0), error));
    }
    if (d->count == 1 && !options.shape && options.split == TW_SPLIT_AUTO && s->type.rank > 0) {
        note_object(&s->notes.of[NOTE_NOT_SPLIT], 1, d, 0);
    }
    return TW_OK;
}

static tw_status open_arrays(samples *s, const tw_loader_options *given, tw_error *error)
{
    tw_arrays_options options;
    TRY(options_read(&options, given->arrays, error));
    if (s->fields.count > 0 && options.split == TW_SPLIT_ALWAYS) {
        return fail(error, TW_INVALID, "a sample's field cannot be split into samples");
    }
    char key[TW_KEY_BYTES];
    slice name;
    TRY(name_of_object(s->dataset, fields_object(&s->fields, 0, 0), key, &name, error));
    const samples listed = *s;
    tw_status status = text_matches(name_extension(name), "npz")
                           ? TW_UNSUPPORTED
                           : open_objects(s, options, false, error);
    if (status != TW_UNSUPPORTED) {
        return status;
    }
    s->format = listed.format;
    s->count = listed.count;
    s->columns = listed.columns;
    s->notes = listed.notes;
    buffer_clear(&s->index);
    TRY(converted_open(s, error));
    return open_objects(s, options, true, error);
}

/* ---- Runs of samples. But for the headers, they are as in the format of grouped objects. ---- */

static bool is_header(const samples *s, unsigned column)
{
    return s->has_check_column && column + 1 == s->columns;
}

static sample_run whole_objects(const samples *s, sample_run run)
{
    return (sample_run){run.numbers, run.count, is_header(s, run.column) ? 0 : run.column};
}

static void find_objects(const samples *s, sample_run run, uint64_t *objects)
{
    grouped_format.find_objects(s, whole_objects(s, run), objects);
}

static void measure(const samples *s, sample_run run, uint64_t *sizes)
{
    if (run.column > 0) {
        grouped_format.measure(s, whole_objects(s, run), sizes);
    }
    if (run.column == 0 || is_header(s, run.column)) {
        for (size_t i = 0; i < run.count; i++) {
            sizes[i] = run.column == 0 ? s->sample_bytes : sizes[i] - s->sample_bytes;
        }
    }
}

/* The bytes of an object from `first` to `end`. With `verify` that is its tail, and the checksum
 * covers all of it. */
static void add_part(const dataset *d, uint64_t object, uint64_t first, uint64_t end, bool verify,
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

static tw_status add_ranges(samples *s, sample_run run, const uint64_t *places, uint64_t base,
                            buffer *ranges, tw_error *error)
{
    const dataset *d = s->dataset;
    bool is_array = run.column == 0;
    if (!s->has_check_column || (!is_array && !is_header(s, run.column))) {
        return grouped_format.add_ranges(s, run, places, base, ranges, error);
    }
    for (size_t i = 0; i < run.count; i++) {
        uint64_t object = fields_object(&s->fields, run.numbers[i], 0);
        uint64_t size = dataset_sample_bytes(d, object);
        uint64_t header_bytes = size - s->sample_bytes;
        add_part(d, object, is_array ? header_bytes : 0, is_array ? size : header_bytes,
                 is_array && d->ops->is_checksummed, base + places[i], ranges);
    }
    return TW_OK;
}

static tw_status check(const samples *s, sample_run run, const char *data, const int64_t *offsets,
                       tw_error *error)
{
    for (size_t i = 0; i < run.count; i++) {
        slice header = {data + offsets[i], (size_t)(offsets[i + 1] - offsets[i])};
        TRY(samples_blame(s, run.numbers[i], 0, check_header(s, header, error), error));
    }
    return TW_OK;
}

const format_ops arrays_format = {
    .accepts = accepts,
    .open = open_arrays,
    .find_objects = find_objects,
    .measure = measure,
    .add_ranges = add_ranges,
    .check = check,
};
