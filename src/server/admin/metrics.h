/* The routes /_metrics, for Prometheus, and /_health. */
#pragma once

#include "server/http/request.h"

/* For a request whose client went away, or was sent away, before the reply's end. */
#define STATUS_CUT_OFF 0

typedef struct outcome {
    unsigned status;
    uint64_t sent_bytes;
    int64_t duration_ns;
} outcome;

/* On its loop: counts a request that has ended. */
void metrics_record(loop_counters *m, const request *r, const outcome *result);

step_fn get_health, get_metrics;
