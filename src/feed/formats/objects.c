/* The format of whole objects: sample i is object i. */
#include "feed/formats/samples.h"

/* A batch's locations were read for its sizes, and have left only the first cache since. */
#define PREFETCH_LOCATIONS 8

static bool accepts(const samples *s, const tw_loader_options *options)
{
    return true;
}

static void find_objects(const samples *s, sample_run run, uint64_t *objects)
{
    memcpy(objects, run.numbers, run.count * sizeof *objects);
}

static void measure(const samples *s, sample_run run, uint64_t *sizes)
{
    for (size_t i = 0; i < run.count; i++) {
        sizes[i] = dataset_sample_bytes(s->dataset, run.numbers[i]);
    }
}

static tw_status add_ranges(samples *s, sample_run run, const uint64_t *places, uint64_t base,
                            buffer *ranges, tw_error *error)
{
    const dataset *d = s->dataset;
    for (size_t i = 0; i < run.count; i++) {
        dataset_prefetch(d, run.numbers[MIN(i + PREFETCH_LOCATIONS, run.count - 1)]);
        ranges_add_sample(ranges, d, run.numbers[i], base + places[i]);
    }
    return TW_OK;
}

const format_ops objects_format = {
    .is_one_to_one = true,
    .accepts = accepts,
    .find_objects = find_objects,
    .measure = measure,
    .add_ranges = add_ranges,
};
