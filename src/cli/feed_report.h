/* What `feed` prints. */
#pragma once

#include "cli/cli.h"

/* The emulated steps. As in MLPerf Storage, the wait for an epoch's first batch does not count. */
typedef struct feed_steps {
    int64_t compute_ns;
    int64_t total_ns;
    int64_t latest_end_ns;
    double price_per_hour; /* negative if none is given */
} feed_steps;

/* It takes over the loader's statistics. */
void feed_report(json_t *stats, const char *device, const feed_steps *steps, bool json);
