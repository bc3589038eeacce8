/* An example of a format. A .rec file holds many records of different sizes. Each is its length, as
 * four little-endian bytes, and then that many bytes. Each record is a sample. */
#include "feed/formats/samples.h"

typedef struct record {
    uint64_t offset;
    uint32_t size;
    uint32_t object;
} record;

static bool accepts(const samples *s, const tw_loader_options *options)
{
    char key[TW_KEY_BYTES];
    slice name;
    return s->fields.count == 0 && name_of_object(s->dataset, 0, key, &name, NULL) == TW_OK &&
           slice_is(name_extension(name), "rec");
}

static tw_status index_object(samples *s, uint32_t object, tw_error *error)
{
    uint64_t end = dataset_sample_bytes(s->dataset, object);
    for (uint64_t at = 0; at < end;) {
        record r = {.offset = at + sizeof r.size, .object = object};
        TRY(samples_read(s, object, at, MIN(sizeof r.size, end - at), &r.size, error));
        at = r.offset + r.size;
        if (at > end) {
            error_set(error, TW_CORRUPT, "the last record is cut short");
            return dataset_blame(s->dataset, object, TW_CORRUPT, error);
        }
        buffer_append(&s->index, &r, sizeof r);
        s->count++;
        s->bytes += r.size;
    }
    return TW_OK;
}

static tw_status open_records(samples *s, const tw_loader_options *options, tw_error *error)
{
    s->count = s->bytes = 0;
    for (uint32_t object = 0; object < s->dataset->count; object++) {
        TRY(index_object(s, object, error));
    }
    return samples_prepare_slicer(s, error);
}

static void find_objects(const samples *s, sample_run run, uint64_t *objects)
{
    for (size_t i = 0; i < run.count; i++) {
        objects[i] = BUFFER_ITEMS(s->index, record)[run.numbers[i]].object;
    }
}

static void measure(const samples *s, sample_run run, uint64_t *sizes)
{
    for (size_t i = 0; i < run.count; i++) {
        sizes[i] = BUFFER_ITEMS(s->index, record)[run.numbers[i]].size;
    }
}

static tw_status add_ranges(samples *s, sample_run run, const uint64_t *places, uint64_t base,
                            buffer *ranges, tw_error *error)
{
    for (size_t i = 0; i < run.count; i++) {
        record r = BUFFER_ITEMS(s->index, record)[run.numbers[i]];
        TRY(slicer_add_ranges(&s->slicer, r.object, r.offset, r.size, base + places[i], ranges,
                              error));
    }
    return TW_OK;
}

const format_ops toy_format = {
    .cuts_objects = true,
    .accepts = accepts,
    .open = open_records,
    .find_objects = find_objects,
    .measure = measure,
    .add_ranges = add_ranges,
};
