/* The format of grouped objects: each field of a sample is a whole object. See fields.h. */
#include "feed/formats/samples.h"

static bool accepts(const samples *s, const tw_loader_options *options)
{
    return s->fields.count > 0;
}

static void find_objects(const samples *s, sample_run run, uint64_t *objects)
{
    for (size_t i = 0; i < run.count; i++) {
        objects[i] = fields_object(&s->fields, run.numbers[i], run.column);
    }
}

static void measure(const samples *s, sample_run run, uint64_t *sizes)
{
    for (size_t i = 0; i < run.count; i++) {
        sizes[i] =
            dataset_sample_bytes(s->dataset, fields_object(&s->fields, run.numbers[i], run.column));
    }
}

static tw_status add_ranges(samples *s, sample_run run, const uint64_t *places, uint64_t base,
                            buffer *ranges, tw_error *error)
{
    for (size_t i = 0; i < run.count; i++) {
        ranges_add_sample(ranges, s->dataset, fields_object(&s->fields, run.numbers[i], run.column),
                          base + places[i]);
    }
    return TW_OK;
}

const format_ops grouped_format = {
    .accepts = accepts,
    .find_objects = find_objects,
    .measure = measure,
    .add_ranges = add_ranges,
};
