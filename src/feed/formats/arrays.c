#include "feed/formats/arrays.h"

#include "feed/formats/headers.h"
#include "feed/formats/names.h"

#include <inttypes.h>

/* No mistake in a dtype or a shape makes a lone sample look like this many. */
#define AUTO_CUT_SAMPLES 16
#define HEADERS_AT_ONCE 256

/* Token files seldom end with a whole sample. Losing less than a part in this many is usual. */
#define USUAL_TAIL_PARTS 100

typedef struct start {
    uint64_t sample;
    uint64_t offset;
} start;

typedef struct opener {
    arrays *arrays;
    const tw_arrays_options *options;
    const dataset *dataset;
    notes *notes;
    host_reader host_reader;
    buffer headers;
    uint64_t tail_bytes;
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

/* Reads the starts of up to HEADERS_AT_ONCE objects, `step` apart. */
static tw_status read_starts(opener *o, uint64_t first, uint64_t step, tw_error *error)
{
    const dataset *d = o->dataset;
    for (uint64_t i = 0, object = first; i < HEADERS_AT_ONCE && object < d->count;
         i++, object += step) {
        uintptr_t target = (uintptr_t)o->headers.data + i * NPY_HEADER_MAX_BYTES;
        TRY(slicer_add_ranges(&o->arrays->slicer, object, 0, start_bytes(d, object), target,
                              &o->host_reader.ranges, error));
    }
    return host_reader_run(&o->host_reader, error);
}

static slice start_of(const opener *o, uint64_t place, uint64_t object)
{
    return (slice){o->headers.data + place * NPY_HEADER_MAX_BYTES, start_bytes(o->dataset, object)};
}

/* Raw objects may be very many, so this looks at some that are spread evenly. */
static tw_status find_any_header(opener *o, bool *found, tw_error *error)
{
    const dataset *d = o->dataset;
    uint64_t step = divide_up(d->count, HEADERS_AT_ONCE);
    TRY(read_starts(o, 0, step, error));
    for (uint64_t object = 0; object < d->count && !*found; object += step) {
        slice text = start_of(o, object / step, object);
        *found =
            npy_has_magic(text) || header_recognize(text, dataset_sample_bytes(d, object)).format;
    }
    return TW_OK;
}

static void note_object(const dataset *d, uint64_t object, tally *n)
{
    char key[TW_KEY_BYTES];
    bool named = n->count == 0 && keys_get(d->keys, object, key, NULL) == TW_OK;
    note_add(n, 1, slice_of(named ? key + d->base_size : ""));
}

static tw_status measure_npy_header(const arrays *a, slice text, uint64_t size,
                                    uint64_t *header_bytes, tw_error *error)
{
    array_type whole;
    TRY(npy_parse(text, &whole, header_bytes, error));
    if (!can_cut(&whole, &a->type) && !array_equal(&whole, &a->type)) {
        return fail_other(&whole, &a->type, error);
    }
    if (array_bytes(&whole) != size - *header_bytes) {
        return fail(error, TW_CORRUPT, "the file's size is not what its .npy header says");
    }
    return TW_OK;
}

static tw_status measure_header(opener *o, uint64_t object, uint64_t *header_bytes, tw_error *error)
{
    const arrays *a = o->arrays;
    slice text = start_of(o, object % HEADERS_AT_ONCE, object);
    uint64_t size = dataset_sample_bytes(o->dataset, object);
    if (a->has_headers || npy_has_magic(text)) {
        return measure_npy_header(a, text, size, header_bytes, error);
    }
    file_header h = header_recognize(text, size);
    if (!h.format) {
        return TW_OK;
    }
    /* Any file is a run of bytes. */
    if (h.is_foreign && a->type.dtype->bytes == 1) {
        note_object(o->dataset, object, &o->notes->of[NOTE_FOREIGN_HEADER]);
        return TW_OK;
    }
    if (h.is_foreign) {
        return fail(error, TW_INVALID,
                    "its header shows that this is not raw %s, but %s; leave it out with a glob, "
                    "or save its array as .npy",
                    a->type.dtype->name, h.format);
    }
    if (h.element_bytes == 0) {
        return fail(error, TW_CORRUPT, "the file's size is not what its %s header says", h.format);
    }
    if (h.element_bytes != a->type.dtype->bytes) {
        return fail(error, TW_INVALID,
                    "its %s header says that a token has %u bytes, but the dtype is %s; use uint%u",
                    h.format, h.element_bytes, a->type.dtype->name, 8 * h.element_bytes);
    }
    *header_bytes = h.bytes;
    return TW_OK;
}

/* An index or a README among raw shards would pass for tokens. Shards may end in a number. */
static tw_status check_kinds(const opener *o, tw_error *error)
{
    const dataset *d = o->dataset;
    char names[2][TW_KEY_BYTES];
    for (uint64_t i = 0; i < d->count; i++) {
        TRY(keys_get(d->keys, i, names[i > 0], error));
        slice first = name_extension(slice_of(names[0]));
        slice other = name_extension(slice_of(names[i > 0]));
        bool numbers = first.size > 0 && other.size > 0 &&
                       strspn(first.data, "0123456789") == first.size &&
                       strspn(other.data, "0123456789") == other.size;
        if (numbers || slice_equal(first, other)) {
            continue;
        }
        if (d->patterns.size == 0) {
            return fail(error, TW_INVALID,
                        "%s and %s are of different kinds; choose the samples' with a glob, like "
                        "\"*.bin\"",
                        names[0], names[1]);
        }
        note_object(d, i, &o->notes->of[NOTE_MIXED_ENDINGS]);
    }
    return TW_OK;
}

static tw_status cut_object(opener *o, uint64_t object, uint64_t offset, tw_error *error)
{
    arrays *a = o->arrays;
    uint64_t bytes = dataset_sample_bytes(o->dataset, object) - offset;
    if (bytes % a->type.dtype->bytes != 0) {
        return fail(error, TW_CORRUPT, "its %" PRIu64 " bytes are no whole number of %s", bytes,
                    a->type.dtype->name);
    }
    if (bytes % a->sample_bytes != 0) {
        note_kind kind = bytes < a->sample_bytes ? NOTE_TOO_SHORT : NOTE_TAIL;
        note_object(o->dataset, object, &o->notes->of[kind]);
        o->tail_bytes += bytes % a->sample_bytes;
    }
    buffer_append(&a->starts, &(start){a->count, offset}, sizeof(start));
    a->count += bytes / a->sample_bytes;
    a->skipped_bytes += a->has_headers ? 0 : offset;
    return TW_OK;
}

static tw_status cut_objects(opener *o, tw_error *error)
{
    arrays *a = o->arrays;
    const dataset *d = o->dataset;
    a->slicer.dataset = d;
    for (uint64_t i = 0; i < d->count; i++) {
        TRY(slicer_add_object(&a->slicer, i, true, error));
    }
    if (!a->has_headers) {
        TRY(check_kinds(o, error));
    }
    bool reads_all = a->has_headers || d->count <= HEADERS_AT_ONCE;
    if (!reads_all) {
        TRY(find_any_header(o, &reads_all, error));
    }
    for (uint64_t i = 0; i < d->count; i++) {
        uint64_t offset = 0;
        if (reads_all && i % HEADERS_AT_ONCE == 0) {
            TRY(read_starts(o, i, 1, error));
        }
        if (reads_all) {
            TRY(dataset_blame(d, i, measure_header(o, i, &offset, error), error));
        }
        TRY(dataset_blame(d, i, cut_object(o, i, offset, error), error));
    }
    buffer_append(&a->starts, &(start){a->count, 0}, sizeof(start));
    if (a->starts.failed) {
        return fail_memory(error);
    }
    if (a->count == 0 || a->count > DATASET_SAMPLES_MAX) {
        return fail(error, TW_INVALID,
                    "the objects hold %" PRIu64 " samples of %" PRIu64 " bytes; expected 1 to %u",
                    a->count, a->sample_bytes, DATASET_SAMPLES_MAX);
    }
    /* Bytes left over from records of several sides are a sign of a header, or a wrong shape. */
    if (a->type.rank == 1 && o->tail_bytes <= d->bytes / USUAL_TAIL_PARTS) {
        o->notes->of[NOTE_TAIL].count = 0;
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
        TRY(host_reader_read(&o->host_reader, object, 0, text.size, o->headers.data, error));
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
    TRY(host_reader_read(&o->host_reader, first, 0, text.size, o->headers.data, error));
    TRY(dataset_blame(d, first, settle(o, text, d->bytes / d->count, !members, error), error));
    if (o->arrays->is_cut) {
        return cut_objects(o, error);
    }
    for (uint64_t i = 0; i < count; i++) {
        TRY(check_size(o, members ? members[i * stride] : i, error));
    }
    if (d->count == 1 && !o->options->shape && o->options->split == TW_SPLIT_AUTO &&
        o->arrays->type.rank > 0) {
        note_object(d, 0, &o->notes->of[NOTE_NOT_SPLIT]);
    }
    return TW_OK;
}

tw_status arrays_open(arrays *a, const tw_arrays_options *options, const dataset *d,
                      const uint32_t *members, size_t stride, uint64_t count, interrupter stop,
                      notes *n, tw_error *error)
{
    opener o = {a, options, d, n};
    tw_status status = host_reader_open(&o.host_reader, d, stop, error);
    status = status == TW_OK ? open_with(&o, members, stride, count, error) : status;
    host_reader_close(&o.host_reader);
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
