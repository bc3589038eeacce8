/* What doctor's benchmark reads: lists of requests, each of which is a list of ranges. */
#pragma once

#include "measure/doctor/device_io.h"
#include "measure/doctor/options.h"

typedef enum pattern {
    PATTERN_LARGE,
    PATTERN_SMALL,
    PATTERN_UNALIGNED,
    PATTERN_PRESET,
    PATTERN_DATASET,
} pattern;

extern const char *const pattern_names[PATTERN_DATASET + 1];

/* Starts as zeros. */
typedef struct plan {
    buffer ranges;
    buffer ends; /* of each request's ranges, a size_t */
} plan;

/* Covers about `options->bytes` at most, and no byte twice. */
tw_status plan_make(plan *p, pattern kind, const dataset *d, const doctor_options *options,
                    tw_error *error);
void plan_free(plan *p);

static inline size_t plan_requests(const plan *p)
{
    return BUFFER_COUNT(p->ends, size_t);
}

const object_range *plan_request(const plan *p, size_t index, size_t *count);
