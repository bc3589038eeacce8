/* Opening reads the start of each object, to find a header that is no part of any sample. The index
 * then has one entry for each object, and one more past the last sample. */
#include "feed/formats/records.h"

#include "feed/formats/headers.h"

#include <inttypes.h>
#include <stdlib.h>

#define HEADERS_AT_ONCE 256

/* Token files seldom end with a whole sample. Losing less than a part in this many is usual. */
#define USUAL_TAIL_PARTS 100

/* An object's first sample, and where in the object it lies. */
typedef struct start {
    uint64_t sample;
    uint64_t offset;
} start;

typedef char object_starts[HEADERS_AT_ONCE][NPY_HEADER_MAX_BYTES];

static size_t start_bytes(const dataset *d, uint64_t object)
{
    return MIN(dataset_sample_bytes(d, object), NPY_HEADER_MAX_BYTES);
}

/* Reads the starts of up to HEADERS_AT_ONCE objects, `step` apart. That of object 0 is in
 * `texts` from the beginning. */
static tw_status read_starts(samples *s, uint64_t first, uint64_t step, object_starts texts,
                             tw_error *error)
{
    const dataset *d = s->dataset;
    for (uint64_t i = first == 0; i < HEADERS_AT_ONCE && first + i * step < d->count; i++) {
        uint64_t object = first + i * step;
        TRY(slicer_add_ranges(&s->slicer, object, 0, start_bytes(d, object), (uintptr_t)texts[i],
                              &s->reader.ranges, error));
    }
    return host_reader_run(&s->reader, error);
}

/* Raw objects may be very many, so this looks at some that are spread evenly. */
static tw_status find_any_header(samples *s, object_starts texts, bool *found, tw_error *error)
{
    const dataset *d = s->dataset;
    uint64_t step = divide_up(d->count, HEADERS_AT_ONCE);
    TRY(read_starts(s, 0, step, texts, error));
    for (uint64_t object = 0; object < d->count && !*found; object += step) {
        slice text = {texts[object / step], start_bytes(d, object)};
        *found =
            npy_has_magic(text) || header_recognize(text, dataset_sample_bytes(d, object)).format;
    }
    return TW_OK;
}

static tw_status measure_header(samples *s, uint64_t object, slice text, bool is_npy,
                                uint64_t *header_bytes, tw_error *error)
{
    uint64_t size = dataset_sample_bytes(s->dataset, object);
    if (is_npy || npy_has_magic(text)) {
        array_type whole;
        TRY(npy_parse(text, &whole, header_bytes, error));
        if (!array_can_cut(&whole, &s->type) && !array_equal(&whole, &s->type)) {
            return array_fail_other(&whole, &s->type, error);
        }
        return array_bytes(&whole) == size - *header_bytes ? TW_OK : npy_fail_size(error);
    }
    file_header h = header_recognize(text, size);
    if (!h.format) {
        return TW_OK;
    }
    /* Any file is a run of bytes. */
    if (h.is_foreign && s->type.dtype->bytes == 1) {
        note_object(&s->notes.of[NOTE_FOREIGN_HEADER], 1, s->dataset, object);
        return TW_OK;
    }
    if (h.is_foreign) {
        return fail(error, TW_INVALID,
                    "its header shows that this is not raw %s, but %s; leave it out with a glob, "
                    "or save its array as .npy",
                    s->type.dtype->name, h.format);
    }
    if (h.element_bytes == 0) {
        return fail(error, TW_CORRUPT, "the file's size is not what its %s header says", h.format);
    }
    if (h.element_bytes != s->type.dtype->bytes) {
        return fail(error, TW_INVALID,
                    "its %s header says that a token has %u bytes, but the dtype is %s; use uint%u",
                    h.format, h.element_bytes, s->type.dtype->name, 8 * h.element_bytes);
    }
    *header_bytes = h.bytes;
    return TW_OK;
}

/* An index or a README among raw shards would pass for tokens. Shards may end in a number. */
static tw_status check_kinds(samples *s, tw_error *error)
{
    const dataset *d = s->dataset;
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
        note_object(&s->notes.of[NOTE_MIXED_ENDINGS], 1, d, i);
    }
    return TW_OK;
}

static tw_status cut_object(samples *s, uint64_t object, uint64_t offset, tw_error *error)
{
    uint64_t bytes = dataset_sample_bytes(s->dataset, object) - offset;
    if (bytes % s->type.dtype->bytes != 0) {
        return fail(error, TW_CORRUPT, "its %" PRIu64 " bytes are no whole number of %s", bytes,
                    s->type.dtype->name);
    }
    if (bytes % s->sample_bytes != 0) {
        note_kind kind = bytes < s->sample_bytes ? NOTE_TOO_SHORT : NOTE_TAIL;
        note_object(&s->notes.of[kind], 1, s->dataset, object);
    }
    buffer_append(&s->index, &(start){s->count, offset}, sizeof(start));
    s->count += bytes / s->sample_bytes;
    return TW_OK;
}

/* Adds the sizes of all headers to `*header_bytes`. */
static tw_status cut_objects(samples *s, bool has_headers, object_starts texts,
                             uint64_t *header_bytes, tw_error *error)
{
    const dataset *d = s->dataset;
    bool reads_all = has_headers || d->count <= HEADERS_AT_ONCE;
    if (!reads_all) {
        TRY(find_any_header(s, texts, &reads_all, error));
    }
    s->count = 0;
    for (uint64_t i = 0; i < d->count; i++) {
        uint64_t offset = 0;
        if (reads_all && i % HEADERS_AT_ONCE == 0) {
            TRY(read_starts(s, i, 1, texts, error));
        }
        if (reads_all) {
            slice text = {texts[i % HEADERS_AT_ONCE], start_bytes(d, i)};
            TRY(dataset_blame(d, i, measure_header(s, i, text, has_headers, &offset, error),
                              error));
        }
        TRY(dataset_blame(d, i, cut_object(s, i, offset, error), error));
        *header_bytes += offset;
    }
    buffer_append(&s->index, &(start){s->count, 0}, sizeof(start));
    return TW_OK;
}

static const start *find_start(const samples *s, uint64_t sample)
{
    const start *starts = BUFFER_ITEMS(s->index, start);
    size_t low = 0;
    for (size_t high = BUFFER_COUNT(s->index, start) - 1; high - low > 1;) {
        *(starts[(low + high) / 2].sample <= sample ? &low : &high) = (low + high) / 2;
    }
    return &starts[low];
}

static void find_objects(const samples *s, sample_run run, uint64_t *objects)
{
    for (size_t i = 0; i < run.count; i++) {
        objects[i] = (uint64_t)(find_start(s, run.numbers[i]) - BUFFER_ITEMS(s->index, start));
    }
}

static void measure(const samples *s, sample_run run, uint64_t *sizes)
{
    for (size_t i = 0; i < run.count; i++) {
        sizes[i] = s->sample_bytes;
    }
}

/* Neighbours in a stored object share their blocks, which are then verified once. They stay apart
 * where a cache must be asked for the same ranges in every order. */
static tw_status add_ranges(samples *s, sample_run run, const uint64_t *places, uint64_t base,
                            buffer *ranges, tw_error *error)
{
    const uint64_t *numbers = run.numbers;
    bool joins = !s->dataset->ops->caches_by_range;
    for (size_t i = 0, joined = 0; i < run.count; i += joined) {
        const start *at = find_start(s, numbers[i]);
        size_t most = joins ? MIN(at[1].sample - numbers[i], run.count - i) : 1;
        joined = 1;
        while (joined < most && numbers[i + joined] == numbers[i] + joined &&
               places[i + joined] == places[i] + joined * s->sample_bytes) {
            joined++;
        }
        TRY(slicer_add_ranges(&s->slicer, (uint64_t)(at - BUFFER_ITEMS(s->index, start)),
                              at->offset + (numbers[i] - at->sample) * s->sample_bytes,
                              joined * s->sample_bytes, base + places[i], ranges, error));
    }
    return TW_OK;
}

static const format_ops records_format = {
    .cuts_objects = true,
    .find_objects = find_objects,
    .measure = measure,
    .add_ranges = add_ranges,
};

tw_status records_open(samples *s, slice first, bool has_headers, tw_error *error)
{
    const dataset *d = s->dataset;
    s->format = &records_format;
    TRY(samples_prepare_slicer(s, error));
    if (!has_headers) {
        TRY(check_kinds(s, error));
    }
    uint64_t header_bytes = 0;
    void *texts = malloc(sizeof(object_starts));
    if (!texts) {
        return fail_memory(error);
    }
    memcpy(texts, first.data, first.size);
    tw_status status = cut_objects(s, has_headers, texts, &header_bytes, error);
    free(texts);
    TRY(status);
    s->bytes = s->count * s->sample_bytes;
    if (!has_headers && header_bytes > 0) {
        s->layout_digest = header_bytes << 32;
        s->older_layout = "took the files' headers for tokens";
    }
    /* Bytes left over from records of several sides are a sign of a header, or a wrong shape. */
    if (s->type.rank == 1 && d->bytes - header_bytes - s->bytes <= d->bytes / USUAL_TAIL_PARTS) {
        s->notes.of[NOTE_TAIL].count = 0;
    }
    /* The folders of token files only sort them, and nobody trains on those labels. */
    if (s->type.rank == 1 && strchr("iu", s->type.dtype->kind)) {
        notes_forget_labels(&s->notes);
    }
    return TW_OK;
}
