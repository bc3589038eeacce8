#include "measure/doctor/patterns.h"

#include "feed/order/permutation.h"

#define REQUEST_RANGES 256 /* a batch */
#define RANGES_MAX 262144
#define IMAGE_BYTES 110001 /* about ImageNet's mean, and odd */

const char *const pattern_names[] = {"large", "small", "unaligned", "preset", "dataset"};

typedef struct planning {
    plan *plan;
    uint64_t bytes;
    uint64_t request_bytes;
    size_t request_count;
} planning;

static void end_request(planning *p)
{
    size_t end = BUFFER_COUNT(p->plan->ranges, object_range);
    if (p->request_count > 0) {
        buffer_append(&p->plan->ends, &end, sizeof end);
    }
    p->request_bytes = p->request_count = 0;
}

static void add(planning *p, object_range e)
{
    if (p->request_count == REQUEST_RANGES || p->request_bytes + e.size > REQUEST_MAX_BYTES) {
        end_request(p);
    }
    buffer_append(&p->plan->ranges, &e, sizeof e);
    p->bytes += e.size;
    p->request_bytes += e.size;
    p->request_count++;
}

/* Whole objects, in a shuffled order. */
static void add_objects(planning *p, const dataset *d, uint64_t bytes)
{
    permutation order;
    permutation_init(&order, (uint32_t)d->count, 1);
    for (uint32_t i = 0; i < MIN(d->count, RANGES_MAX); i++) {
        uint64_t object = permutation_at(&order, i);
        uint64_t size = dataset_sample_bytes(d, object);
        for (uint64_t at = 0; at < size && p->bytes < bytes; at += REQUEST_MAX_BYTES) {
            add(p, (object_range){object, at, MIN(size - at, REQUEST_MAX_BYTES)});
        }
    }
}

/* Equal parts of the first object, in a shuffled order. */
static void add_parts(planning *p, const dataset *d, uint64_t size)
{
    permutation order;
    permutation_init(&order, (uint32_t)MIN(dataset_sample_bytes(d, 0) / size, UINT32_MAX), 1);
    for (uint32_t i = 0; i < MIN(order.size, RANGES_MAX); i++) {
        for (uint64_t at = 0; at < size; at += REQUEST_MAX_BYTES) {
            add(p, (object_range){0, permutation_at(&order, i) * size + at,
                                  MIN(size - at, REQUEST_MAX_BYTES)});
        }
    }
}

tw_status plan_make(plan *p, pattern kind, const dataset *d, const doctor_options *options,
                    tw_error *error)
{
    planning made = {p};
    if (kind == PATTERN_SMALL || kind == PATTERN_UNALIGNED) {
        add_parts(&made, d, kind == PATTERN_SMALL ? DIRECT_ALIGN : IMAGE_BYTES);
    } else if (kind == PATTERN_PRESET) {
        uint64_t file_bytes =
            (uint64_t)options->preset->sample_bytes * options->preset->samples_per_file;
        add_parts(&made, d, MIN(file_bytes, options->bytes));
    } else {
        add_objects(&made, d, options->bytes);
    }
    end_request(&made);
    if (p->ranges.failed || p->ends.failed) {
        return fail_memory(error);
    }
    return made.bytes > 0 ? TW_OK : fail(error, TW_NOT_FOUND, "the data holds no bytes");
}

void plan_free(plan *p)
{
    buffer_free(&p->ranges);
    buffer_free(&p->ends);
}

const object_range *plan_request(const plan *p, size_t index, size_t *count)
{
    const size_t *ends = BUFFER_ITEMS(p->ends, size_t);
    size_t first = index > 0 ? ends[index - 1] : 0;
    *count = ends[index] - first;
    return BUFFER_ITEMS(p->ranges, object_range) + first;
}
