/* One measurement of doctor's benchmark: requests one after another, for a while. */
#pragma once

#include "measure/doctor/patterns.h"

#include <jansson.h>

typedef struct timing {
    device_io *io;
    const task *task;
    double seconds;

    /* Either reads: the plan's first `requests`, once, or with `loops` until the time is up. */
    const plan *plan;
    size_t requests;
    bool loops;
    double step_s; /* if not 0, each read overlaps a training step of this length */

    /* Or writes. */
    const char *file;
    uint64_t start;
    uint64_t size;
} timing;

/* Adds the figures to `row`, once the last request's bytes are verified. */
tw_status timing_run(const timing *t, json_t *row, tw_error *error);
